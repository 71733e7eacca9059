// Allocating, freeing and running out.
#ifndef UL_TORCH_CUDA_REQUESTS_H
#define UL_TORCH_CUDA_REQUESTS_H

#include "devices.h"
#include "events.h"

namespace ullage_cuda
{

// NOLINTBEGIN(misc-non-private-member-variables-in-classes)
inline void release(void *pointer);

class Requests : public Devices
{
  public:
    // Whether the device has been made large enough to ask again. Only a dry run has one.
    bool (*grow)(uint64_t size) = nullptr;

    c10::DataPtr allocate(size_t size) override
    {
        CUDAStream stream = c10::cuda::getCurrentCUDAStream();
        Gpu &on = gpu(stream.device_index());
        return own(size ? take(on, size, stream, on.wrap(stream)) : nullptr, on);
    }

    void *raw_alloc(size_t size) override
    {
        return allocate(size).release_context();
    }

    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override
    {
        Gpu &on = gpu(c10::cuda::current_device());
        CUDAStream current = c10::cuda::getCurrentCUDAStream();
        ul_stream *wrapped = stream == current.stream() ? on.wrap(current) : on.wrap(stream, true);
        return size ? take(on, size, stream, wrapped) : nullptr;
    }

    void raw_delete(void *pointer) override
    {
        if (!pointer)
            return;
        InContext scope(gather(RecordContext::ALL));
        auto node = locked(mutex, [&] { return live.extract(pointer); });
        TORCH_CHECK(node, "invalid device pointer: ", pointer);
        Live &block = node.mapped();
        if (const auto *tracer = c10::impl::GPUTrace::get_trace())
            (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, uintptr_t(pointer));
        // A destructor is calling. A device that has failed will say so at its next use.
        if (ul_free(block.gpu->allocator, pointer, last_stream_of(block)) == UL_OK)
            profile(*block.gpu, pointer, -rounded(block.size));
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return release;
    }

    void copy_data(void *to, const void *from, size_t size) const override
    {
        C10_CUDA_CHECK(cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice));
    }

    using CUDAAllocator::recordStream;
    void recordStream(const c10::DataPtr &data, CUDAStream stream) override
    {
        if (!data.get() || data.get_deleter() != release)
            return;
        Gpu &owner = gpu(data.device().index()), &user = gpu(stream.device_index());
        ul_stream *wrapped = user.wrap(stream);
        if (&owner == &user)
            return check(ul_record_stream(owner.allocator, data.get(), wrapped));
        bool is_captured = false;
        check(ul_stream_is_captured(user.device, wrapped, &is_captured));
        if (is_captured)
            refuse("record_stream() with another device's stream while that is captured");
        if (Lock lock(owner.mutex); !owner.relay)
            check(ul_stream_create(owner.device, &owner.relay));
        Lock lock(mutex);
        live.at(data.get()).elsewhere[wrapped] = user.device;
    }

    void emptyCache(MempoolId_t /* pool */) override
    {
        InContext scope(gather(RecordContext::ALL));
        for (DeviceIndex i = 0; i < count; i++) // Nothing can go during a capture.
            if (ul_status status = ul_empty_cache(gpu(i).allocator); status != UL_ERR_UNSUPPORTED)
                check(status);
    }

    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override
    {
        Lock lock(mutex);
        observers.push_back(std::move(observer));
    }

    // No request is rejected before it is tried.
    void attachOomRejectionObserver(OutOfMemoryObserver /* observer */) // NOLINT(performance-*)
    {
    }

  protected:
    struct Live {
        Gpu *gpu;
        ul_stream *stream;
        size_t size;
        Context context;
        std::map<ul_stream *, ul_device *> elsewhere = {}; // Other devices' streams that use it.
    };

    static c10::DataPtr own(void *pointer, const Gpu &on)
    {
        return {pointer, pointer, release, c10::Device(c10::kCUDA, on.index)};
    }

    Context gather(RecordContext level) const
    {
        CreateContextFn recorder = contexts.load() >= level ? context_recorder.load() : nullptr;
        return recorder ? recorder() : nullptr;
    }

    void remember(void *pointer, Live block)
    {
        if (const auto *tracer = c10::impl::GPUTrace::get_trace())
            (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, uintptr_t(pointer));
        profile(*block.gpu, pointer, rounded(block.size));
        Lock lock(mutex);
        live.emplace(pointer, std::move(block));
    }

    std::atomic<CreateContextFn> context_recorder = nullptr;
    std::atomic<RecordContext> contexts = RecordContext::NEVER;

    std::mutex mutex; // Guards the rest.
    std::unordered_map<void *, Live> live;
    std::vector<OutOfMemoryObserver> observers;

  private:
    static int64_t rounded(size_t size)
    {
        return int64_t((size + 511) / 512 * 512);
    }

    static void profile(const Gpu &on, void *pointer, int64_t change)
    {
        ul_stats now; // There are none in a forked child, and a destructor may be calling.
        if (!c10::memoryProfilingEnabled() || ul_get_stats(on.allocator, &now) != UL_OK)
            return;
        c10::reportMemoryUsageToProfiler(pointer, change, size_t(now.allocated_bytes.all.current),
                                         size_t(now.reserved_bytes.all.current),
                                         {c10::kCUDA, on.index});
    }

    void *take(Gpu &on, size_t size, cudaStream_t handle, ul_stream *stream)
    {
        // cuBLAS and Triton count on cudaMalloc() having made the context current.
        if (thread_local bool has_context = false; !std::exchange(has_context, true))
            C10_CUDA_CHECK(cudaSetDevice(on.index));
        InContext scope(gather(RecordContext::STATE));
        auto pool = on.pool_for(handle);
        void *pointer = nullptr;
        ul_status status = UL_OK;
        do
            status = pool ? ul_pool_alloc(pool.get(), size, stream, &pointer)
                          : ul_alloc(on.allocator, size, stream, &pointer);
        while (status == UL_ERR_NO_DEVICE_MEMORY && grow && grow(size));
        if (status == UL_ERR_NO_DEVICE_MEMORY)
            run_out(on, size);
        check(status);
        remember(pointer, {&on, stream, size, scope.context});
        return pointer;
    }

    // Libraries that retry with a smaller batch look for the first sentence.
    [[noreturn]] void run_out(const Gpu &on, size_t size)
    {
        std::string message = c10::str("CUDA out of memory. ullage: ", ul_last_error());
        const ul_stats now = on.stats();
        uint64_t available = 0, total = 0;
        (void)ul_device_memory_info(on.device, &available, &total);
        c10::reportOutOfMemoryToProfiler(rounded(size), size_t(now.allocated_bytes.all.current),
                                         size_t(now.reserved_bytes.all.current),
                                         {c10::kCUDA, on.index});
        for (const auto &observer : locked(mutex, [&] { return observers; }))
            observer(on.index, size, size_t(on.fraction * double(total)), available);
        C10_THROW_ERROR(OutOfMemoryError, message);
    }

    // The stream to free the block on, once that has been made to wait for other devices'.
    static ul_stream *last_stream_of(const Live &block)
    {
        for (auto [stream, device] : block.elsewhere) {
            ul_event *event = nullptr;
            void *relay = nullptr;
            if (ul_event_create(device, &event) != UL_OK ||
                ul_event_record(event, stream) != UL_OK ||
                ul_stream_handle(block.gpu->device, block.gpu->relay, &relay) != UL_OK ||
                ul_handle_wait_event(relay, event) != UL_OK)
                (void)ul_stream_synchronize(device, stream);
            ul_event_destroy(event);
        }
        return block.elsewhere.empty() ? block.stream : block.gpu->relay;
    }
};

inline Requests *installed; // Never destroyed: tensors outlive every destructor.

inline void release(void *pointer)
{
    installed->raw_delete(pointer);
}
// NOLINTEND(misc-non-private-member-variables-in-classes)

} // namespace ullage_cuda
#endif
