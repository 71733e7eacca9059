/* The kernels' dialect in CUDA C. It includes nothing, because NVRTC comes without headers. */
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t;
typedef long int64_t;

#define LANES UL_GPU_LANES
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define UNROLL _Pragma("unroll")
#define THREAD threadIdx.x
#define GROUP blockIdx.x
#define BARRIER() __syncthreads()
#define AT(type, address) (*(type *)(address))

#define bits_to_float __uint_as_float
#define float_to_bits __float_as_uint

FUNCTION float half_to_float(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

FUNCTION uint16_t float_to_half(float value)
{
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
