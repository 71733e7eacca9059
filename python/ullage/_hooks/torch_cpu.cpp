// PyTorch's allocator for the CPU, on ullage's for the host. native.py compiles it.
#include <new>

#include <c10/core/CPUAllocator.h>

#include <ullage/host.h>

namespace
{

c10::DeleterFnPtr former_deleter;

// oneDNN returns its memory to whichever allocator is PyTorch's by then.
void release(void *block)
{
    if (!block)
        return;
    c10::profiledCPUMemoryReporter().Delete(block);
    if (ul_host_free(block) == UL_ERR_INVALID_POINTER && former_deleter)
        former_deleter(block);
}

struct Allocator final : c10::Allocator {
    c10::DataPtr allocate(size_t size) override
    {
        void *block = nullptr;
        ul_status status = ul_host_alloc(size, &block);
        if (status == UL_ERR_NO_DEVICE_MEMORY || status == UL_ERR_NO_HOST_MEMORY) {
            // Batch-size finders know running out on the CPU by PyTorch's own words for it.
            std::string message = c10::str("DefaultCPUAllocator: can't allocate memory: you tried to allocate ", size, " bytes. ullage: ",
                                           ul_last_error());
            c10::profiledCPUMemoryReporter().OutOfMemory(size);
            C10_THROW_ERROR(OutOfMemoryError, message);
        }
        TORCH_CHECK(status == UL_OK, "ullage: ", ul_last_error());
        c10::profiledCPUMemoryReporter().New(block, size);
        return {block, block, release, c10::Device(c10::DeviceType::CPU)};
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return release;
    }

    void copy_data(void *to, const void *from, size_t size) const override
    {
        default_copy_data(to, from, size);
    }
};

} // namespace

// Setting an allocator is not enough: UntypedStorage(), and so deepcopy(), ask for the default one
// by name, and an older storage grows through it. So this one is built in the default's place.
extern "C" void ullage_install()
{
    static_assert(sizeof(Allocator) == sizeof(c10::Allocator), "any allocator has room for it");
    static Allocator *const allocator = [] {
        former_deleter = c10::GetCPUAllocator()->raw_deleter();
        return new (c10::GetDefaultCPUAllocator()) Allocator;
    }();
    c10::SetCPUAllocator(allocator, UINT8_MAX);
}
