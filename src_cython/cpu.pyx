"""What the processor and operating system can run. Compiled for the baseline only.

It asks the processor itself, since `__builtin_cpu_supports` needs the compiler's own library.
"""

cdef extern from *:
    """
    #ifdef __x86_64__
    #include <cpuid.h>

    /* The bits of XCR0 for the registers that the system must keep when it switches threads. */
    #define AVX_REGISTERS 0x06
    #define AVX512_REGISTERS 0xE6

    static int all_set(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

    static int can_run(unsigned extensions, unsigned registers) {
        unsigned eax, ebx, ecx, edx;
        if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx)) return 0;
        /* Without OSXSAVE, xgetbv is itself an illegal instruction. */
        if (!all_set(ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
        __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
        if (!all_set(eax, registers)) return 0;
        return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && all_set(ebx, extensions);
    }

    #define HAS_AVX2 can_run(bit_AVX2, AVX_REGISTERS)
    #define HAS_AVX512 \
        can_run(bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512VL, AVX512_REGISTERS)
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    """
    const bint HAS_AVX2, HAS_AVX512


def instruction_sets():
    """Return the instruction sets that run here, slowest first."""
    return ["baseline"] + ["avx2"] * bool(HAS_AVX2) + ["avx512"] * bool(HAS_AVX512)
