/* Kernels are registered, loaded and launched, but their code is never read. */
#include "dryrun/standin/standin.h"

enum { FUNCTION_MAX_THREADS = 0, FUNCTION_REGISTERS = 4 };

#define MAX_THREADS 1024
#define REGISTERS 32

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): nvcc calls these.

/* A library calls this as it is loaded, before it can call anything else. */
UL_ENTRY void **__cudaRegisterFatBinary(void *image)
{
    static void *module;
    ul_guard_imports();
    return &module;
}

UL_ENTRY int __cudaPopCallConfiguration(ul_cuda_dimensions *grid, ul_cuda_dimensions *block,
                                        size_t *shared, void **stream)
{
    *grid = *block = (ul_cuda_dimensions){1, 1, 1};
    *shared = 0;
    *stream = NULL;
    return 0;
}

UL_SUCCEEDS(__cudaRegisterFatBinaryEnd)
UL_SUCCEEDS(__cudaUnregisterFatBinary)
UL_SUCCEEDS(__cudaRegisterFunction)
UL_SUCCEEDS(__cudaRegisterVar)
UL_SUCCEEDS(__cudaInitModule)
UL_SUCCEEDS(__cudaPushCallConfiguration)
UL_MAKES(__cudaGetKernel)
UL_RUNS(__cudaLaunchKernel)

// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* CUB picks its tuning, and so the size of its scratch memory, from the version. */
UL_ENTRY int cudaFuncGetAttributes(ul_cuda_function *out, const void *kernel)
{
    int capability = ul_machine_get()->gpu->capability;
    *out = (ul_cuda_function){.max_threads = MAX_THREADS,
                              .registers = REGISTERS,
                              .ptx_version = capability,
                              .binary_version = capability,
                              .max_dynamic_shared_bytes = 48 << 10};
    return 0;
}

UL_ENTRY int cuFuncGetAttribute(int *value, int attribute, void *kernel)
{
    *value = attribute == FUNCTION_MAX_THREADS ? MAX_THREADS
             : attribute == FUNCTION_REGISTERS ? REGISTERS
                                               : 0;
    return 0;
}

UL_ENTRY int cuOccupancyMaxActiveClusters(int *clusters)
{
    *clusters = ul_machine_get()->gpu->processors / 2;
    return 0;
}

UL_ENTRY int cuLinkCreate_v2(unsigned count, int *options, void **values, void **link)
{
    return ul_make(link);
}

UL_ENTRY int cuLinkComplete(void *link, const void **image, size_t *size)
{
    *image = "";
    *size = 1;
    return 0;
}

UL_ALSO(cudaOccupancyMaxActiveClusters, cuOccupancyMaxActiveClusters)
UL_MAKES(cuModuleLoad)
UL_MAKES(cuModuleLoadData)
UL_MAKES(cuModuleLoadDataEx)
UL_MAKES(cuModuleGetFunction)
UL_SUCCEEDS(cuModuleUnload)
UL_SUCCEEDS(cuLinkAddData_v2)
UL_SUCCEEDS(cuLinkDestroy)
UL_SUCCEEDS(cuFuncSetAttribute)
UL_SUCCEEDS(cuFuncSetCacheConfig)
UL_SUCCEEDS(cuTensorMapEncodeTiled)
UL_SUCCEEDS(cuTensorMapEncodeIm2col)
UL_SUCCEEDS(cudaFuncSetAttribute)
UL_SUCCEEDS(cudaFuncSetCacheConfig)
UL_RUNS(cuLaunchKernel)
UL_RUNS(cuLaunchKernelEx)
UL_RUNS(cuLaunchCooperativeKernel)
UL_RUNS(cudaLaunchKernel)
UL_RUNS(cudaLaunchKernelExC)
UL_RUNS(cudaLaunchCooperativeKernel)
UL_SUCCEEDS(cudaKernelSetAttributeForDevice)
