/* Vectors of floats, as wide as `vec`. Wide float32 rows and signals' filters use them. */
#ifndef FASTMIX_SINGLE_H
#define FASTMIX_SINGLE_H

#include "vector.h"

#define SINGLE_LANES (2 * LANES)
typedef float single_vec __attribute__((vector_size(8 * LANES), aligned(4)));
typedef float half_vec __attribute__((vector_size(4 * LANES), aligned(4)));
PRIMITIVE single_vec splat_single(float x) { return x - (single_vec){0}; }

/* One where a > b, and otherwise zero, as for NaN. */
PRIMITIVE single_vec count_if_greater(single_vec a, single_vec b) {
    typedef int32_t bits __attribute__((vector_size(8 * LANES), aligned(4)));
    return (single_vec)((bits)(a > b) & (bits)splat_single(1));
}

/* The lower lanes plus the upper ones, as doubles. */
PRIMITIVE vec sum_halves(single_vec x) {
    float lanes[SINGLE_LANES];
    memcpy(lanes, &x, sizeof x);
    return load_floats(lanes) + load_floats(lanes + LANES);
}

/* The reverse of load_floats. */
PRIMITIVE void store_floats(float *out, vec x) {
    *(half_vec *)out = __builtin_convertvector(x, half_vec);
}

#endif
