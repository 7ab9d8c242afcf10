/* The vector type, and the few operations on it that Cython's arithmetic cannot spell.
 *
 * It needs GCC or Clang. `vec` is as wide as the compiler flags allow.
 */
#ifndef FASTMIX_VECTOR_H
#define FASTMIX_VECTOR_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#define FASTMIX_X86 1
#elif defined(__aarch64__)
#include <arm_neon.h>
#define NEON 1
#endif

/* The headers for Windows would call functions of MinGW's C library, which is not linked. */
#ifdef __MINGW32__
#undef isfinite
#undef isinf
#undef isnan
#define isfinite __builtin_isfinite
#define isinf __builtin_isinf
#define isnan __builtin_isnan
#endif

#if defined(__AVX512F__)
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

#if LANES == 8 || defined(NEON)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#define PRIMITIVE static CYTHON_INLINE

typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));
typedef uint64_t vec_bits __attribute__((vector_size(8 * LANES), aligned(8)));
PRIMITIVE vec_bits to_bits(vec x) { return (vec_bits)x; }
PRIMITIVE vec from_bits(vec_bits b) { return (vec)b; }
PRIMITIVE vec splat(double x) { return x - (vec){0}; }
PRIMITIVE double lane(vec x, ptrdiff_t i) { return x[i]; }
PRIMITIVE vec if_greater(vec a, vec b, vec yes, vec no) {
#if LANES == 8
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_GT_OQ), no, yes);
#elif defined(NEON)
    return vbslq_f64(vcgtq_f64(a, b), yes, no);
#else
    vec_bits mask = (vec_bits)(a > b);
    return from_bits((to_bits(yes) & mask) | (to_bits(no) & ~mask));
#endif
}

/* One where `a` equals `b`, and zero elsewhere. */
PRIMITIVE vec is_equal(vec a, vec b) { return from_bits((vec_bits)(a == b) & to_bits(splat(1))); }

/* vmax and vmin return `b` where either side is NaN. Kernels rely on it to drop NaNs. */
#ifdef X86
PRIMITIVE vec vmax(vec a, vec b) { return X86(max_pd)(a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return X86(min_pd)(a, b); }
#else
PRIMITIVE vec vmax(vec a, vec b) { return if_greater(a, b, a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return if_greater(b, a, a, b); }
#endif

PRIMITIVE vec vsqrt(vec x) {
#ifdef X86
    return X86(sqrt_pd)(x);
#else
    return (vec){sqrt(x[0]), sqrt(x[1])};
#endif
}

/* LANES consecutive floats, as doubles. */
PRIMITIVE vec load_floats(const float *x) {
#if LANES == 8
    return _mm512_cvtps_pd(_mm256_loadu_ps(x));
#elif LANES == 4
    return _mm256_cvtps_pd(_mm_loadu_ps(x));
#elif defined(NEON)
    return vcvt_f64_f32(vld1_f32(x));
#else
    return (vec){x[0], x[1]};
#endif
}

/* a * b + c, rounded once on every processor. */
PRIMITIVE vec vfma(vec a, vec b, vec c) {
#if defined(X86) && defined(__FMA__)
    return X86(fmadd_pd)(a, b, c);
#elif defined(NEON)
    return vfmaq_f64(c, a, b);
#else
    return (vec){fma(a[0], b[0], c[0]), fma(a[1], b[1], c[1])}; /* SSE2 has no such instruction */
#endif
}

/* Bit i says whether lane i of `a` exceeds that of `b`. */
PRIMITIVE unsigned greater_lanes(vec a, vec b) {
#if LANES == 8
    return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ);
#elif defined(X86)
    return X86(movemask_pd)((vec)(a > b));
#elif defined(NEON)
    return vaddvq_u64(vcgtq_f64(a, b) & (uint64x2_t){1, 2});
#else
    vec_bits bits = (vec_bits)(a > b) & (vec_bits){1, 2};
    return bits[0] | bits[1];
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

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vec_bits){__VA_ARGS__})
#endif

/* Lane i in every lane. */
PRIMITIVE vec spread(vec x, ptrdiff_t i) {
#ifdef __clang__
    return splat(lane(x, i));
#else
    return __builtin_shuffle(x, (vec_bits){0} + i);
#endif
}

/* The condition, with a hint to keep the code for it out of the way. */
#define rarely(condition) __builtin_expect((condition) != 0, 0)

PRIMITIVE void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }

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
#else
    *a = SHUFFLE(x, y, 0, 2);
    *b = SHUFFLE(x, y, 1, 3);
#endif
    (void)width;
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
