/* Which GPUs there are, and which one each thread is on. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "dryrun/standin/standin.h"

#define CONTEXT_BASE 0x1000
#define CONTEXT_DEPTH 16
#define DRIVER_VERSION 13990 /* Newer than any runtime. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ul_machine machine;
static int installed;

static _Thread_local int current;
static _Thread_local struct {
    int devices[CONTEXT_DEPTH];
    unsigned depth;
} pushed;

void ul_machine_lock(void)
{
    pthread_mutex_lock(&lock);
}

void ul_machine_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static uint64_t number_in(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    uint64_t number = text ? strtoull(text, NULL, 10) : 0;
    return number ? number : otherwise;
}

/* Outside a dry run, the machine has no GPU. */
__attribute__((constructor)) static void start(void)
{
    const char *name = getenv(UL_DRY_GPU);
    const ul_gpu *gpu = name ? ul_gpu_find(name) : NULL;
    installed = gpu ? (int)ul_min(number_in(UL_DRY_DEVICES, 1), UL_DRY_MAX_DEVICES) : 0;
    machine.gpu = gpu ? gpu : ul_gpu_at(0);
    machine.capacity = number_in(UL_DRY_CAPACITY, machine.gpu->usable_mib * UL_MIB);
    machine.grows = !getenv(UL_DRY_RAISE);
    pthread_atfork(ul_machine_lock, ul_machine_unlock, ul_machine_unlock);
}

const ul_machine *ul_machine_get(void)
{
    return &machine;
}

/* A script that names its GPUs is taken to have them. Returns how many it names. */
static int read_visible(const char *list, int *highest)
{
    int count = 0;
    for (; *list && *list != '-' && count < UL_DRY_MAX_DEVICES; count++) {
        *highest = (int)ul_max((uint64_t)*highest, ul_min(strtoull(list, NULL, 10), 63));
        list += strcspn(list, ",");
        list += *list == ',';
    }
    return count;
}

int ul_machine_device_count(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int highest = 0;
    return list && installed ? read_visible(list, &highest) : installed;
}

int ul_machine_installed_count(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int highest = installed - 1;
    if (list && installed)
        read_visible(list, &highest);
    return highest + 1;
}

bool ul_machine_has_device(int device)
{
    return device == 0 ? installed > 0 : device > 0 && device < ul_machine_device_count();
}

int ul_machine_device(void)
{
    return current;
}

int ul_machine_set_device(int device)
{
    int result = ul_ledger_open(device);
    if (!result)
        current = device;
    return result;
}

void *ul_machine_new_handle(void)
{
    static _Atomic uint64_t last = 0x10000;
    return ul_pointer(atomic_fetch_add(&last, 16));
}

UL_ENTRY int cudaGetDeviceCount(int *count)
{
    ul_guard_imports();
    *count = ul_machine_device_count();
    return 0;
}

UL_ENTRY int cudaGetDevice(int *device)
{
    *device = current;
    return 0;
}

UL_ENTRY int cudaSetDevice(int device)
{
    return ul_runtime_result(ul_machine_set_device(device));
}

UL_ENTRY int cudaDriverGetVersion(int *version)
{
    *version = DRIVER_VERSION;
    return 0;
}

UL_ENTRY int cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
    *can = device != peer;
    return 0;
}

UL_ENTRY int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return ul_machine_has_device(ordinal) ? 0 : UL_CUDA_INVALID_DEVICE;
}

UL_ENTRY int cuDevicePrimaryCtxRetain(void **context, int device)
{
    *context = ul_pointer(CONTEXT_BASE + (unsigned)device);
    return ul_ledger_open(device);
}

UL_ENTRY int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = ul_ledger_is_open(device);
    return 0;
}

UL_ENTRY int cuCtxGetCurrent(void **context)
{
    *context = ul_pointer(CONTEXT_BASE + (unsigned)current);
    return 0;
}

UL_ENTRY int cuCtxSetCurrent(void *context)
{
    return context ? ul_machine_set_device((int)((uintptr_t)context - CONTEXT_BASE)) : 0;
}

UL_ENTRY int cuCtxPushCurrent_v2(void *context)
{
    if (pushed.depth == CONTEXT_DEPTH)
        return UL_CUDA_INVALID_VALUE;
    pushed.devices[pushed.depth] = current;
    int result = cuCtxSetCurrent(context);
    pushed.depth += !result;
    return result;
}

UL_ENTRY int cuCtxPopCurrent_v2(void **context)
{
    if (!pushed.depth)
        return UL_CUDA_INVALID_VALUE;
    if (context)
        cuCtxGetCurrent(context);
    current = pushed.devices[--pushed.depth];
    return 0;
}

UL_ENTRY int cuStreamGetCtx(void *stream, void **context)
{
    return cuCtxGetCurrent(context);
}

UL_ENTRY int cuCtxGetLimit(size_t *value, int limit)
{
    *value = UL_MIB;
    return 0;
}

UL_ALSO(cuDeviceGetCount, cudaGetDeviceCount)
UL_ALSO(cuCtxGetDevice, cudaGetDevice)
UL_ALSO(cuDriverGetVersion, cudaDriverGetVersion)
UL_ALSO(nvmlSystemGetCudaDriverVersion_v2, cudaDriverGetVersion)
UL_ALSO(cuDeviceCanAccessPeer, cudaDeviceCanAccessPeer)
UL_ALSO(cudaDeviceGetLimit, cuCtxGetLimit)
UL_SUCCEEDS(cuInit)
UL_SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
UL_SUCCEEDS(cuCtxSetLimit)
UL_SUCCEEDS(cudaDeviceSetLimit)
UL_SUCCEEDS(cudaSetDeviceFlags)
UL_SUCCEEDS(cudaDeviceEnablePeerAccess)
UL_SUCCEEDS(cudaProfilerStart)
UL_SUCCEEDS(cudaProfilerStop)
