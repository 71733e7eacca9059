#include "attention/host/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <pmmintrin.h>
#include <pthread.h>

static ul_isa best_isa;

/* __builtin_cpu_supports() also asks whether the system saves the registers, but not every compiler
 * lets it name F16C. */
static void detect_isa(void)
{
    unsigned eax, ebx, ecx, edx;
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    __builtin_cpu_init();
    if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
        best_isa = wide ? UL_ISA_AVX512 : UL_ISA_AVX2;
    }
}

ul_isa ul_isa_best(void)
{
    /* In a virtual machine, CPUID takes longer than a small job. */
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect_isa);
    return best_isa;
}

const ul_vector_ops *ul_isa_ops(ul_isa isa)
{
    static const ul_vector_ops *const OPS[] = {[UL_ISA_PORTABLE] = &ul_vector_portable,
                                               [UL_ISA_AVX2] = &ul_vector_avx2,
                                               [UL_ISA_AVX512] = &ul_vector_avx512};
    return OPS[isa];
}

unsigned ul_float_mode_enter(void)
{
    unsigned before = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    return before;
}

void ul_float_mode_leave(unsigned before)
{
    _mm_setcsr(before);
}
#else
ul_isa ul_isa_best(void)
{
    return UL_ISA_PORTABLE;
}

const ul_vector_ops *ul_isa_ops(ul_isa isa)
{
    return &ul_vector_portable;
}

unsigned ul_float_mode_enter(void)
{
    return 0;
}

void ul_float_mode_leave(unsigned before)
{
}
#endif
