/* Compiled with AVX2, FMA and F16C: 16 registers of 8 floats. */
#include "attention/host/vector/ops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define PATCH_VECTORS 2
#define VECTOR_OPS ul_vector_avx2
#include "attention/host/vector/code.h"

UL_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

UL_INLINE vec vec_max(vec a, vec b)
{
    return _mm256_max_ps(a, b); // NOLINT(portability-simd-intrinsics)
}

UL_INLINE void vec_zip(vec a, vec b, vec *low, vec *high)
{
    /* Unpacking works within each 128-bit half. */
    vec first = _mm256_unpacklo_ps(a, b), second = _mm256_unpackhi_ps(a, b);
    *low = _mm256_permute2f128_ps(first, second, 0x20);
    *high = _mm256_permute2f128_ps(first, second, 0x31);
}

UL_INLINE vec vec_from_float16(hvec halves)
{
    return _mm256_cvtph_ps((__m128i)halves);
}

UL_INLINE hvec vec_to_float16(vec values)
{
    return (hvec)_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
}
#endif
