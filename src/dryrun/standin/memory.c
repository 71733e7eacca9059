/* The entry points for device memory, pinned memory and copies. */
#include "device/memory.h"
#include "base/array.h"
#include "device/cuda/api.h"
#include "dryrun/standin/standin.h"

enum { POINTER_TYPE = 2, POINTER_ON_DEVICE = 3, POINTER_ON_HOST = 4, POINTER_DEVICE = 9 };

typedef struct pinning {
    uint64_t address, size;
} pinning;

static UL_ARRAY(pinning) pinnings;

UL_ENTRY int cuMemAlloc_v2(uint64_t *address, size_t size)
{
    return ul_ledger_alloc(ul_machine_device(), size, address);
}

UL_ENTRY int cuMemFree_v2(uint64_t address)
{
    return address ? ul_ledger_free(address) : ul_ledger_open(ul_machine_device());
}

UL_ENTRY int cudaMalloc(uint64_t *address, size_t size)
{
    ul_guard_imports();
    return ul_runtime_result(cuMemAlloc_v2(address, size));
}

UL_ENTRY int cudaFree(uint64_t address)
{
    return ul_runtime_result(cuMemFree_v2(address));
}

UL_ENTRY int cudaMemGetInfo(size_t *available, size_t *total)
{
    return ul_ledger_info(ul_machine_device(), available, total);
}

UL_ENTRY int cuMemGetAllocationGranularity(size_t *size, const ul_cu_allocation *kind, int option)
{
    *size = UL_PAGE_SIZE;
    return 0;
}

UL_ENTRY int cuMemAddressReserve(uint64_t *address, size_t size, size_t alignment, uint64_t hint,
                                 uint64_t flags)
{
    return ul_ledger_reserve(ul_machine_device(), size, address);
}

UL_ENTRY int cuMemAddressFree(uint64_t address, size_t size)
{
    return ul_ledger_free(address);
}

UL_ENTRY int cuMemCreate(uint64_t *page, size_t size, const ul_cu_allocation *kind, uint64_t flags)
{
    return ul_ledger_create_page(kind->device, size, page);
}

UL_ENTRY int cuMemRelease(uint64_t page)
{
    return ul_ledger_destroy_page(page);
}

UL_ENTRY int cuMemSetAccess(uint64_t address, size_t size, const ul_cu_access *access, size_t count)
{
    ul_ledger_end_growth();
    return 0;
}

UL_ENTRY int cudaHostRegister(uint64_t address, size_t size, unsigned flags)
{
    ul_machine_lock();
    ul_status status = UL_PUSH(pinnings, (pinning){address, size});
    ul_machine_unlock();
    return status == UL_OK ? 0 : UL_CUDA_OUT_OF_MEMORY;
}

/* The size of the pinned memory that holds `address`, or 0. */
static uint64_t find_pinning(uint64_t address, bool unpin)
{
    uint64_t size = 0;
    ul_machine_lock();
    for (size_t i = pinnings.count; i-- && !size;) {
        pinning *at = &pinnings.items[i];
        if (unpin ? address == at->address : address - at->address < at->size) {
            size = at->size;
            if (unpin)
                *at = pinnings.items[--pinnings.count];
        }
    }
    ul_machine_unlock();
    return size;
}

UL_ENTRY int cudaHostUnregister(uint64_t address)
{
    return find_pinning(address, true) ? 0 : UL_CUDA_INVALID_VALUE;
}

UL_ENTRY int cudaHostAlloc(uint64_t *address, size_t size, unsigned flags)
{
    size = ul_max(size, 1);
    if (ul_host_map(NULL, size, address) != UL_OK)
        return UL_CUDA_OUT_OF_MEMORY;
    int result = cudaHostRegister(*address, size, flags);
    if (result)
        ul_host_unmap(NULL, *address, size);
    return result;
}

UL_ENTRY int cudaMallocHost(uint64_t *address, size_t size)
{
    return cudaHostAlloc(address, size, 0);
}

UL_ENTRY int cudaFreeHost(uint64_t address)
{
    uint64_t size = find_pinning(address, true);
    if (size)
        ul_host_unmap(NULL, address, size);
    return size || !address ? 0 : UL_CUDA_INVALID_VALUE;
}

UL_ENTRY int cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned flags)
{
    *on_device = on_host;
    return 0;
}

UL_ENTRY int cudaPointerGetAttributes(ul_cuda_pointer *out, void *pointer)
{
    int device = ul_ledger_device_of((uintptr_t)pointer);
    if (device >= 0)
        *out = (ul_cuda_pointer){UL_CUDA_DEVICE_MEMORY, device, pointer};
    else if (find_pinning((uintptr_t)pointer, false))
        *out = (ul_cuda_pointer){UL_CUDA_HOST_MEMORY, 0, pointer, pointer};
    else
        *out = (ul_cuda_pointer){0};
    return 0;
}

UL_ENTRY int cuPointerGetAttribute(void *value, int attribute, void *pointer)
{
    ul_cuda_pointer facts;
    cudaPointerGetAttributes(&facts, pointer);
    if (!facts.type)
        return UL_CUDA_INVALID_VALUE;
    if (attribute == POINTER_TYPE || attribute == POINTER_DEVICE)
        *(int *)value = attribute == POINTER_TYPE ? facts.type : facts.device;
    else if (attribute == POINTER_ON_DEVICE || attribute == POINTER_ON_HOST)
        *(void **)value = attribute == POINTER_ON_DEVICE ? facts.on_device : facts.on_host;
    else
        return ul_news_refuse("cuPointerGetAttribute");
    return 0;
}

/* A variable in a kernel's module is part of the context. */
UL_ENTRY int cudaGetSymbolAddress(uint64_t *address, const void *symbol)
{
    *address = ul_ledger_context_address(ul_machine_device());
    return 0;
}

/* The direction and the stream, which follow, do not matter. */
static int copy(uint64_t to, uint64_t from, size_t size)
{
    ul_contents_copy(to, from, size);
    return 0;
}

static int fill(uint64_t to, int byte, size_t size)
{
    ul_contents_fill(to, (uint8_t)byte, size);
    return 0;
}

UL_ENTRY int cudaMemcpyPeerAsync(uint64_t to, int to_device, uint64_t from, int from_device,
                                 size_t size)
{
    return copy(to, from, size);
}

UL_ENTRY int cudaMemcpy2DAsync(uint64_t to, size_t to_pitch, uint64_t from, size_t from_pitch,
                               size_t width, size_t height)
{
    if (ul_ledger_device_of(to) >= 0)
        return ul_run();
    for (size_t row = 0; row < height; row++)
        copy(to + row * to_pitch, from + row * from_pitch, width);
    return 0;
}

UL_ALSO(cuMemGetInfo_v2, cudaMemGetInfo)
UL_ALSO(cuMemHostAlloc, cudaHostAlloc)
UL_ALSO(cuMemFreeHost, cudaFreeHost)
UL_ALSO(cudaMemcpy, copy)
UL_ALSO(cudaMemcpyAsync, copy)
UL_ALSO(cuMemcpyHtoDAsync_v2, copy)
UL_ALSO(cuMemcpyDtoHAsync_v2, copy)
UL_ALSO(cuMemcpyDtoDAsync_v2, copy)
UL_ALSO(cudaMemset, fill)
UL_ALSO(cudaMemsetAsync, fill)
UL_SUCCEEDS(cuMemMap)
UL_SUCCEEDS(cuMemUnmap)
UL_SUCCEEDS(cudaMemcpyToSymbol)
UL_SUCCEEDS(cudaMemcpyToSymbolAsync)
UL_RUNS(cuMemsetD32Async)

UL_ENTRY int cuMemsetD8Async(uint64_t to, unsigned char byte, size_t size)
{
    return fill(to, byte, size);
}
