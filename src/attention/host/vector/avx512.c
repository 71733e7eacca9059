/* Compiled with AVX-512 F and DQ: 32 registers of 16 floats. */
#include "attention/host/vector/ops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define PATCH_VECTORS 4
#define VECTOR_OPS ul_vector_avx512
#include "attention/host/vector/code.h"

UL_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

UL_INLINE vec vec_max(vec a, vec b)
{
    return _mm512_max_ps(a, b); // NOLINT(portability-simd-intrinsics)
}

UL_INLINE void vec_zip(vec a, vec b, vec *low, vec *high)
{
    const ivec order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    *low = _mm512_permutex2var_ps(a, (__m512i)order, b);
    *high = _mm512_permutex2var_ps(a, (__m512i)(order + LANES / 2), b);
}

UL_INLINE vec vec_from_float16(hvec halves)
{
    return _mm512_cvtph_ps((__m256i)halves);
}

UL_INLINE hvec vec_to_float16(vec values)
{
    return (hvec)_mm512_maskz_cvtps_ph(UINT16_MAX, values, _MM_FROUND_TO_NEAREST_INT);
}
#endif
