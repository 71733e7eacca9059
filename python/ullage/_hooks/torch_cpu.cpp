// PyTorch's allocator for the CPU, on ullage's for the host. native.py compiles it.
#include <c10/core/CPUAllocator.h>

#include <ullage/ullage.h>

namespace
{

ul_allocator *allocator;
ul_stream *stream;
c10::DeleterFnPtr former_deleter;

// oneDNN returns its memory to whichever allocator is PyTorch's by then.
void release(void *pointer)
{
    c10::profiledCPUMemoryReporter().Delete(pointer);
    if (ul_free(allocator, pointer, stream) == UL_ERR_INVALID_POINTER && former_deleter)
        former_deleter(pointer);
}

struct Allocator final : c10::Allocator {
    c10::DataPtr allocate(size_t size) override
    {
        void *pointer = nullptr;
        if (ul_alloc(allocator, size, stream, &pointer) != UL_OK) {
            c10::profiledCPUMemoryReporter().OutOfMemory(size);
            C10_THROW_ERROR(OutOfMemoryError, std::string("CPU ") + ul_last_error());
        }
        c10::profiledCPUMemoryReporter().New(pointer, size);
        return {pointer, pointer, release, c10::Device(c10::DeviceType::CPU)};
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

extern "C" void ullage_install(ul_allocator *host_allocator, ul_stream *idle_stream)
{
    allocator = host_allocator;
    stream = idle_stream;
    former_deleter = c10::GetCPUAllocator()->raw_deleter();
    c10::SetCPUAllocator(new Allocator, UINT8_MAX);
}
