// Loops that run at the processor's limits: multiply-adds in registers, and reading memory.

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif

// Enough independent sums to hide the latency of an FMA, and few enough to stay in registers.
#define CHAINS 12

typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));

static double total(const vec* sums) {
    double sum = 0;
    for (int chain = 0; chain < CHAINS; chain++)
        for (int lane = 0; lane < LANES; lane++) sum += sums[chain][lane];
    return sum;
}

long operations_per_round(void) { return 2 * CHAINS * LANES; }

double multiply_add(long rounds, double factor) {
    vec sums[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = (vec){0} + (double)chain;
    for (long round = 0; round < rounds; round++)
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + factor;
    return total(sums);
}

double read_all(const double* values, long count) {
    vec sums[CHAINS] = {{0}};
    for (long at = 0; at + CHAINS * LANES <= count; at += CHAINS * LANES)
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] += *(const vec*)(values + at + chain * LANES);
    return total(sums);
}
