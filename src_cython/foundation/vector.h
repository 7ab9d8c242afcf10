/* The vector type, and the few operations on it that Cython's arithmetic cannot spell.
 *
 * With GCC or Clang, `vec` is as wide as the compiler flags allow. Elsewhere, or with
 * FASTMIX_ONE_LANE defined, it is a double.
 */
#ifndef FASTMIX_VECTOR_H
#define FASTMIX_VECTOR_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>
#define FASTMIX_X86 1
#endif

#if defined(FASTMIX_ONE_LANE) || !defined(__GNUC__)
#define LANES 1
#elif defined(__AVX512F__)
#define LANES 8
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define LANES 4
#define X86(name) _mm256_##name
#else
#define LANES 2
#ifdef FASTMIX_X86
#define X86(name) _mm_##name
#endif
#endif

#if LANES == 8 || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#define PRIMITIVE static CYTHON_INLINE

#if LANES == 1

typedef double vec;
typedef uint64_t vec_bits;
PRIMITIVE vec_bits to_bits(vec x) { vec_bits b; memcpy(&b, &x, sizeof b); return b; }
PRIMITIVE vec from_bits(vec_bits b) { vec x; memcpy(&x, &b, sizeof x); return x; }
PRIMITIVE vec splat(double x) { return x; }
PRIMITIVE double lane(vec x, ptrdiff_t i) { (void)i; return x; }
PRIMITIVE vec if_greater(vec a, vec b, vec yes, vec no) { return a > b ? yes : no; }

#else

typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));
typedef uint64_t vec_bits __attribute__((vector_size(8 * LANES), aligned(8)));
PRIMITIVE vec_bits to_bits(vec x) { return (vec_bits)x; }
PRIMITIVE vec from_bits(vec_bits b) { return (vec)b; }
PRIMITIVE vec splat(double x) { return x - (vec){0}; }
PRIMITIVE double lane(vec x, ptrdiff_t i) { return x[i]; }
PRIMITIVE vec if_greater(vec a, vec b, vec yes, vec no) {
#if LANES == 8
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_GT_OQ), no, yes);
#else
    vec_bits mask = (vec_bits)(a > b);
    return from_bits((to_bits(yes) & mask) | (to_bits(no) & ~mask));
#endif
}

#endif

/* vmax and vmin return `b` where either side is NaN. Kernels rely on it to drop NaNs. */
#ifdef X86
PRIMITIVE vec vmax(vec a, vec b) { return X86(max_pd)(a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return X86(min_pd)(a, b); }
#else
PRIMITIVE vec vmax(vec a, vec b) { return if_greater(a, b, a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return if_greater(b, a, a, b); }
#endif

/* LANES consecutive floats, as doubles. */
PRIMITIVE vec load_floats(const float *x) {
#if LANES == 8
    return _mm512_cvtps_pd(_mm256_loadu_ps(x));
#elif LANES == 4
    return _mm256_cvtps_pd(_mm_loadu_ps(x));
#else
    double lanes[LANES];
    vec result;
    for (int i = 0; i < LANES; i++) lanes[i] = x[i];
    memcpy(&result, lanes, sizeof result);
    return result;
#endif
}

/* a * b + c, rounded once on every processor. */
PRIMITIVE vec vfma(vec a, vec b, vec c) {
#if defined(X86) && defined(__FMA__)
    return X86(fmadd_pd)(a, b, c);
#else
    double lanes[LANES];
    for (int i = 0; i < LANES; i++) lanes[i] = fma(lane(a, i), lane(b, i), lane(c, i));
    memcpy(&c, lanes, sizeof c);
    return c;
#endif
}

/* Bit i says whether lane i of `a` exceeds that of `b`. */
PRIMITIVE unsigned greater_lanes(vec a, vec b) {
#if LANES == 8
    return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ);
#elif defined(X86)
    return X86(movemask_pd)((vec)(a > b));
#else
    unsigned bits = 0;
    for (int i = 0; i < LANES; i++) bits |= (unsigned)(lane(a, i) > lane(b, i)) << i;
    return bits;
#endif
}

/* x * 2^n, for whole n <= 0 or -inf. Powers below the normal range give zero. */
PRIMITIVE vec scale_down(vec x, vec n) {
#if LANES == 8
    return _mm512_scalef_pd(x, n);
#else
    return x * from_bits(to_bits(vmax(n, splat(-1023)) + (0x1p52 + 1023)) << 52);
#endif
}

/* p * 2^n, where n is a multiple of 1/16 whose sixteenths are the low bits of `marked`. Only
 * AVX-512 can look those up in one instruction, so nothing else calls this.
 */
PRIMITIVE vec scale_by_sixteenths(vec p, vec n, vec marked) {
#if LANES == 8
    const vec low = {1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
                     1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927};
    const vec high = {1.4142135623730951, 1.4768261459394993, 1.5422108254079407,
                      1.6104903319492543, 1.681792830507429, 1.7562521603732995,
                      1.8340080864093424, 1.9152065613971474};
    return _mm512_scalef_pd(p * _mm512_permutex2var_pd(low, (__m512i)marked, high), n);
#else
    (void)n, (void)marked;
    return p;
#endif
}

/* A positive normal x is mantissa_of(x) * 2^exponent_of(x), with the mantissa in [1, 2). */
PRIMITIVE vec mantissa_of(vec x) {
    return from_bits((to_bits(x) & 0x000FFFFFFFFFFFFFull) | 0x3FF0000000000000ull);
}
PRIMITIVE vec exponent_of(vec x) {
    return from_bits((to_bits(x) >> 52) | 0x4330000000000000ull) - (0x1p52 + 1023);
}

#if LANES > 1
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vec_bits){__VA_ARGS__})
#endif
#endif

/* Lane i in every lane. */
PRIMITIVE vec spread(vec x, ptrdiff_t i) {
#if LANES > 1 && !defined(__clang__)
    return __builtin_shuffle(x, (vec_bits){0} + i);
#else
    return splat(lane(x, i));
#endif
}

/* The condition, with a hint to keep the code for it out of the way. */
#ifdef __GNUC__
#define rarely(condition) __builtin_expect((condition) != 0, 0)
#else
#define rarely(condition) ((condition) != 0)
#endif

PRIMITIVE void prefetch(const void *address) {
#ifdef __GNUC__
    __builtin_prefetch(address, 0, 2);
#endif
    (void)address;
}

/* Exchange the odd groups of `width` lanes in *a with the even groups in *b. */
PRIMITIVE void exchange(vec *a, vec *b, int width) {
    vec x = *a, y = *b;
#if LANES == 8
    if (width == 1) {
        *a = SHUFFLE(x, y, 0, 8, 2, 10, 4, 12, 6, 14);
        *b = SHUFFLE(x, y, 1, 9, 3, 11, 5, 13, 7, 15);
    } else if (width == 2) {
        *a = SHUFFLE(x, y, 0, 1, 8, 9, 4, 5, 12, 13);
        *b = SHUFFLE(x, y, 2, 3, 10, 11, 6, 7, 14, 15);
    } else {
        *a = SHUFFLE(x, y, 0, 1, 2, 3, 8, 9, 10, 11);
        *b = SHUFFLE(x, y, 4, 5, 6, 7, 12, 13, 14, 15);
    }
#elif LANES == 4
    *a = width == 1 ? SHUFFLE(x, y, 0, 4, 2, 6) : SHUFFLE(x, y, 0, 1, 4, 5);
    *b = width == 1 ? SHUFFLE(x, y, 1, 5, 3, 7) : SHUFFLE(x, y, 2, 3, 6, 7);
#elif LANES == 2
    *a = SHUFFLE(x, y, 0, 2);
    *b = SHUFFLE(x, y, 1, 3);
#endif
    (void)x, (void)y, (void)width;
}

/* Denormal results cost many x86 processors about 150 cycles each, so kernels run with them
 * rounded to zero. Returns the mode to restore.
 */
PRIMITIVE unsigned flush_denormals(void) {
#ifdef FASTMIX_X86
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
    return mode;
#else
    return 0;
#endif
}

PRIMITIVE unsigned keep_denormals(void) {
#ifdef FASTMIX_X86
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode & ~_MM_FLUSH_ZERO_ON);
    return mode;
#else
    return 0;
#endif
}

PRIMITIVE void restore_denormals(unsigned mode) {
#ifdef FASTMIX_X86
    _mm_setcsr(mode);
#endif
    (void)mode;
}

#endif
