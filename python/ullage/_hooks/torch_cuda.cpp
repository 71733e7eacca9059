// PyTorch's CUDA allocator, served by each device's ul_device_allocator().
//
// No lock of this file's is held around a call that allocates or frees, nor while a stack is
// gathered: either may need the GIL. Members whose signatures differ between PyTorch's releases
// come in every form, without `override`.
#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <unordered_map>

#include <ullage/ullage.h>

#ifdef __clang__
#pragma clang diagnostic ignored "-Winconsistent-missing-override"
#endif

// NOLINTBEGIN(misc-non-private-member-variables-in-classes): no other file sees them.
namespace
{

using namespace c10::cuda::CUDACachingAllocator;
using namespace c10::CachingDeviceAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using c10::cuda::CUDAStream;
using Context = std::shared_ptr<c10::GatheredContext>;
using Lock = std::lock_guard<std::mutex>;
using Names = std::vector<std::string>;

void check(ul_status status)
{
    TORCH_CHECK(status == UL_OK, "ullage: ", ul_last_error());
}

[[noreturn]] void refuse(const char *what)
{
    C10_THROW_ERROR(NotImplementedError, c10::str("ullage's allocator does not support ", what,
                                                  ". Run this job on PyTorch's own."));
}

template <typename Work> auto locked(std::mutex &mutex, Work work)
{
    Lock lock(mutex);
    return work();
}

void *pointer_to(uint64_t address)
{
    return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

int64_t now_us()
{
    using namespace std::chrono;
    return duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
}

// What this thread's events are recorded with.
thread_local const Context *calling_context;
thread_local Names compile_contexts;
thread_local std::string user_metadata;

struct InContext {
    explicit InContext(Context gathered) : context(std::move(gathered))
    {
        calling_context = &context;
    }
    ~InContext()
    {
        calling_context = nullptr;
    }
    Context context;
};

struct Pool {
    std::shared_ptr<ul_pool> handle;
    int uses = 0;
};

struct Route {
    MempoolId_t pool;
    std::function<bool(cudaStream_t)> takes;
};

struct Checkpoint : AllocatorState {
    MempoolId_t pool;
    std::vector<ul_block_info> blocks;
};

// ---- One device: PyTorch's names for its streams and pools, and its history ----

struct Gpu {
    explicit Gpu(DeviceIndex number) : index(number)
    {
        check(ul_device_get(("cuda:" + std::to_string(number)).c_str(), &device));
        check(ul_device_allocator(device, &allocator));
        check(ul_set_release_rule(allocator, UL_RELEASE_WHEN_IDLE));
    }

    // PyTorch never destroys its own streams. Others' may go at any time.
    ul_stream *wrap(cudaStream_t handle, bool is_external)
    {
        if (!handle)
            return ul_stream_default(device);
        if (Lock lock(mutex); streams.contains(handle))
            return streams[handle];
        if (is_external)
            check(ul_set_release_rule(allocator, UL_RELEASE_AFTER_DEVICE));
        ul_stream *stream = nullptr;
        check(ul_stream_wrap(device, handle, &stream));
        Lock lock(mutex);
        handles.emplace(ul_stream_number(stream), handle);
        return streams[handle] = stream;
    }

    // An external stream's id is its handle.
    ul_stream *wrap(CUDAStream stream)
    {
        return wrap(stream.stream(), stream.stream() == pointer_to(uint64_t(stream.id())));
    }

    // The latest route that takes the stream wins.
    std::shared_ptr<ul_pool> pool_for(cudaStream_t stream)
    {
        Lock lock(mutex);
        for (auto route = routes.rbegin(); route != routes.rend(); ++route)
            if (route->takes(stream))
                return pools.at(route->pool).handle;
        return nullptr;
    }

    std::shared_ptr<ul_pool> pool_named(MempoolId_t id)
    {
        Lock lock(mutex);
        TORCH_CHECK(pools.contains(id), "ullage: there is no pool (", id.first, ", ", id.second,
                    ")");
        return pools[id].handle;
    }

    std::vector<ul_block_info> blocks() const
    {
        std::vector<ul_block_info> all;
        auto add = [](const ul_block_info *block, void *to) {
            static_cast<decltype(all) *>(to)->push_back(*block);
        };
        check(ul_visit_blocks(allocator, add, &all));
        return all;
    }

    std::vector<ul_block_info> allocated_in(MempoolId_t id)
    {
        uint64_t number = ul_pool_number(pool_named(id).get());
        auto found = blocks();
        std::erase_if(found, [&](auto &block) { return block.pool != number || !block.allocated; });
        return found;
    }

    ul_stats stats() const
    {
        ul_stats all;
        check(ul_get_stats(allocator, &all));
        return all;
    }

    // The rest need the mutex. Ullage's own arrays and graphs have streams and pools too.

    cudaStream_t handle_of(unsigned number)
    {
        return handles.contains(number) ? handles[number] : cudaStream_t(pointer_to(number));
    }

    MempoolId_t id_of(uint64_t number)
    {
        return pool_ids.contains(number) ? pool_ids[number] : MempoolId_t(number, number);
    }

    void record(TraceEntry entry)
    {
        entry.time_.t_ = now_us();
        trace.push_back(std::move(entry));
        while (trace.size() > most_entries)
            trace.pop_front();
    }

    const DeviceIndex index;
    ul_device *device = nullptr;
    ul_allocator *allocator = nullptr;
    std::atomic<double> fraction = 1;

    std::mutex mutex; // Guards the rest. It is taken with the allocator locked, and never before.
    std::unordered_map<cudaStream_t, ul_stream *> streams;
    std::unordered_map<unsigned, cudaStream_t> handles = {{0, nullptr}};
    ul_stream *relay = nullptr; // Waits for other devices' streams, on behalf of freed blocks.
    std::map<MempoolId_t, Pool> pools;
    std::map<uint64_t, MempoolId_t> pool_ids;
    std::vector<Route> routes;
    std::deque<TraceEntry> trace;
    size_t most_entries = 0; // 0 while nothing is recorded.
    bool traces_contexts = false;
    Names skipped_actions;
    std::vector<AllocatorTraceTracker> trackers;
};

void hear(const ul_history_event *event, uint64_t pool, void *argument)
{
    static const std::map<std::string_view, TraceEntry::Action> &actions =
        *new std::map<std::string_view, TraceEntry::Action>{
            {"alloc", TraceEntry::ALLOC},
            {"free_requested", TraceEntry::FREE_REQUESTED},
            {"free_completed", TraceEntry::FREE_COMPLETED},
            {"segment_alloc", TraceEntry::SEGMENT_ALLOC},
            {"segment_free", TraceEntry::SEGMENT_FREE},
            {"segment_map", TraceEntry::SEGMENT_MAP},
            {"segment_unmap", TraceEntry::SEGMENT_UNMAP},
            {"oom", TraceEntry::OOM}};
    Gpu &gpu = *static_cast<Gpu *>(argument);
    try {
        std::unique_lock lock(gpu.mutex);
        TraceEntry entry(actions.at(event->action), gpu.index, event->address, event->size,
                         gpu.handle_of(event->stream), gpu.id_of(pool), c10::getApproximateTime(),
                         gpu.traces_contexts && calling_context ? *calling_context : nullptr,
                         compile_contexts.empty() ? "N/A" : compile_contexts.back(), user_metadata);
        if (!std::ranges::count(gpu.skipped_actions, event->action))
            gpu.record(entry);
        auto trackers = gpu.trackers;
        lock.unlock();
        for (const auto &tracker : trackers)
            tracker(entry);
    } catch (const std::exception &error) { // It must not pass through the allocator's locks.
        TORCH_WARN("ullage: an event of the allocator was lost: ", error.what());
    }
}

c10::CachingAllocator::Stat convert(const ul_stat &stat)
{
    c10::CachingAllocator::Stat out;
    out.current = stat.current;
    out.peak = stat.peak;
    out.allocated = stat.allocated;
    out.freed = stat.freed;
    return out;
}

c10::CachingAllocator::StatArray convert(const ul_pooled_stat &stat)
{
    return {convert(stat.all), convert(stat.small_pool), convert(stat.large_pool)};
}

void release(void *pointer);

// ---- The allocator ----

class Hook final : public CUDAAllocator
{
  public:
    // Whether the device has been made large enough to ask again. Only a dry run has one.
    bool (*grow)(uint64_t size) = nullptr;

    std::string name() override
    {
        return "ullage";
    }

    void init(int device_count) override
    {
        Lock lock(starting);
        for (DeviceIndex i = count; i < device_count; count = ++i)
            gpus.at(uint8_t(i)) = std::make_unique<Gpu>(i);
    }

    bool initialized() override
    {
        return count > 0;
    }

    // ---- Allocating and freeing ----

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

    void cacheInfo(DeviceIndex device, size_t *largest) override
    {
        if (!*largest)
            *largest = getMemoryInfo(device).first;
        for (const ul_block_info &block : gpu(device).blocks())
            if (!block.allocated && !block.pending && !block.pool)
                *largest = std::max<size_t>(*largest, block.size);
    }

    void *getBaseAllocation(void *pointer, size_t *size) override
    {
        for (DeviceIndex i = 0; i < count; i++) {
            for (const ul_block_info &block : gpu(i).blocks()) {
                if (!block.allocated || pointer_to(block.address) != pointer)
                    continue;
                if (size)
                    *size = block.segment_size;
                return pointer_to(block.segment_address);
            }
        }
        TORCH_CHECK(false, "invalid device pointer: ", pointer);
    }

    double getMemoryFraction(DeviceIndex device) override
    {
        return gpu(device).fraction;
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override
    {
        check(ul_set_memory_fraction(gpu(device).allocator, fraction));
        gpu(device).fraction = fraction;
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

    // ---- Other devices ----

    void enablePeerAccess(DeviceIndex user, DeviceIndex owner) override
    {
        c10::DeviceGuard guard(c10::Device(c10::kCUDA, user));
        cudaError_t error = cudaDeviceEnablePeerAccess(owner, 0);
        C10_CUDA_CHECK(error == cudaErrorPeerAccessAlreadyEnabled ? cudaSuccess : error);
        C10_CUDA_CLEAR_ERROR();
        check(ul_grant_access(gpu(owner).allocator, gpu(user).device));
    }

    // Without peer access, the plain copy cannot reach mapped memory.
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                            cudaStream_t stream, bool has_peer_access) override
    {
        if (has_peer_access || to_device == from_device)
            return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
    }

    // ---- Pools and graphs ----

    void createOrIncrefPool(DeviceIndex device, MempoolId_t id, CUDAAllocator *source)
    {
        if (source)
            refuse("a MemPool with an allocator of its own");
        Gpu &on = gpu(device);
        ul_pool *created = nullptr;
        check(ul_pool_create(on.allocator, &created));
        std::shared_ptr<ul_pool> handle(created, ul_pool_release);
        Lock lock(on.mutex);
        Pool &pool = on.pools[id];
        if (!pool.uses++) {
            on.pool_ids[ul_pool_number(created)] = id;
            pool.handle = handle;
        }
    }

    void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                            std::shared_ptr<CUDAAllocator> source) // NOLINT(performance-*)
    {
        createOrIncrefPool(device, id, source.get());
    }

    void releasePool(DeviceIndex device, MempoolId_t id) override
    {
        Gpu &on = gpu(device);
        auto handle = on.pool_named(id); // It ends after the lock.
        Lock lock(on.mutex);
        if (!--on.pools[id].uses)
            on.pools.erase(id);
    }

    int getPoolUseCount(DeviceIndex device, MempoolId_t id) override
    {
        Gpu &on = gpu(device);
        Lock lock(on.mutex);
        return on.pools.contains(id) ? on.pools[id].uses : 0;
    }

    // A route may or may not be a capture's, and comes before the capture begins.
    void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                             std::function<bool(cudaStream_t)> filter) override
    {
        Gpu &on = gpu(device);
        if (Lock lock(on.mutex); std::ranges::count(on.routes, id, &Route::pool))
            TORCH_CHECK(false, "beginAllocateToPool: already recording to mempool_id");
        createOrIncrefPool(device, id, static_cast<CUDAAllocator *>(nullptr));
        check(ul_capture_announce(on.device));
        Lock lock(on.mutex);
        on.routes.push_back({id, std::move(filter)});
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t id) override
    {
        Gpu &on = gpu(device);
        Lock lock(on.mutex);
        TORCH_CHECK(std::erase_if(on.routes, [&](auto &route) { return route.pool == id; }),
                    "endAllocateToPool: not currently recording to mempool_id");
        check(ul_capture_withdraw(on.device));
    }

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override
    {
        auto blocks = gpu(device).allocated_in(id);
        auto is_expected = [&](auto &block) {
            return expected.contains(pointer_to(block.address));
        };
        return blocks.size() == expected.size() && std::ranges::all_of(blocks, is_expected);
    }

    std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t id) override
    {
        auto checkpoint = std::make_shared<Checkpoint>();
        checkpoint->pool = id;
        checkpoint->blocks = gpu(device).allocated_in(id);
        return checkpoint;
    }

    CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                           std::shared_ptr<AllocatorState> state) override
    {
        const auto &checkpoint = dynamic_cast<const Checkpoint &>(*state);
        Gpu &on = gpu(device);
        CheckpointDelta delta;
        for (const ul_block_info &block : on.allocated_in(checkpoint.pool))
            raw_delete(delta.ptrs_freed.emplace_back(pointer_to(block.address)));
        InContext scope(gather(RecordContext::STATE));
        for (const ul_block_info &block : checkpoint.blocks) {
            check(ul_pool_reclaim(on.pool_named(checkpoint.pool).get(), &block));
            void *pointer = pointer_to(block.address);
            remember(pointer, {&on, nullptr, block.requested, scope.context});
            delta.dataptrs_allocd.push_back(own(pointer, on));
        }
        return delta;
    }

    // ---- Counters ----

    DeviceStats getDeviceStats(DeviceIndex device) override
    {
        const ul_stats ours = gpu(device).stats();
        DeviceStats out;
        out.allocation = convert(ours.allocation);
        out.segment = convert(ours.segment);
        out.active = convert(ours.active);
        out.inactive_split = convert(ours.inactive_split);
        out.allocated_bytes = convert(ours.allocated_bytes);
        out.reserved_bytes = convert(ours.reserved_bytes);
        out.active_bytes = convert(ours.active_bytes);
        out.inactive_split_bytes = convert(ours.inactive_split_bytes);
        out.requested_bytes = convert(ours.requested_bytes);
        out.oversize_allocations = convert(ours.oversize_allocations);
        out.oversize_segments = convert(ours.oversize_segments);
        out.num_alloc_retries = ours.num_alloc_retries;
        out.num_ooms = ours.num_ooms;
        out.num_sync_all_streams = ours.num_sync_all_streams;
        out.num_device_alloc = ours.num_device_alloc;
        out.num_device_free = ours.num_device_free;
        out.max_split_size = ours.max_split_size;
        return out;
    }

    void resetAccumulatedStats(DeviceIndex device) override
    {
        check(ul_reset_accumulated_stats(gpu(device).allocator));
    }

    void resetPeakStats(DeviceIndex device) override
    {
        check(ul_reset_peak_stats(gpu(device).allocator));
    }

    // ---- History and snapshots ----

    void recordHistory(bool enabled, CreateContextFn recorder, size_t most_entries,
                       RecordContext when, bool clear, const Names &skipped_actions)
    {
        context_recorder = recorder;
        contexts = enabled && recorder ? when : RecordContext::NEVER;
        recording = enabled;
        for (DeviceIndex i = 0; i < count; i++) {
            listen(gpu(i), [&](Gpu &on) {
                on.most_entries = enabled ? std::max<size_t>(most_entries, 1) : 0;
                on.traces_contexts = when >= RecordContext::ALLOC;
                on.skipped_actions = skipped_actions;
                if (clear || !enabled)
                    on.trace.clear();
            });
        }
        Lock lock(mutex);
        most_annotations = enabled ? most_entries : 0;
        if (clear || !enabled)
            annotations.clear();
    }

    void recordHistory(bool enabled, CreateContextFn recorder, size_t most_entries,
                       RecordContext when, bool clear)
    {
        recordHistory(enabled, recorder, most_entries, when, clear, {});
    }

    bool isHistoryEnabled() override
    {
        return recording;
    }

    void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override
    {
        for (DeviceIndex i = 0; i < count; i++)
            listen(gpu(i), [&](Gpu &on) { on.trackers.push_back(tracker); });
    }

    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &pairs) override
    {
        if (!recording)
            return;
        AnnotationEntry entry(c10::cuda::current_device(), 0);
        entry.time_.t_ = now_us();
        entry.metadata_.insert(pairs.begin(), pairs.end());
        Lock lock(mutex);
        annotations.push_back(std::move(entry));
        while (annotations.size() > most_annotations)
            annotations.pop_front();
    }

    void pushCompileContext(std::string &context) override
    {
        compile_contexts.push_back(context);
    }

    void popCompileContext() override
    {
        if (!compile_contexts.empty())
            compile_contexts.pop_back();
    }

    bool supportsUserMetadata()
    {
        return true;
    }

    void setUserMetadata(const std::string &metadata) override
    {
        user_metadata = metadata;
    }

    std::string getUserMetadata() override
    {
        return user_metadata;
    }

    Context getContextForPointer(const void *pointer)
    {
        Lock lock(mutex);
        auto found = live.find(const_cast<void *>(pointer));
        return found == live.end() ? nullptr : found->second.context;
    }

    SnapshotInfo snapshot(MempoolId_t pool, bool with_traces)
    {
        SnapshotInfo out{};
        out.config_metadata.max_split_size = SIZE_MAX;
        for (DeviceIndex i = 0; i < count; i++) {
            Gpu &on = gpu(i);
            size_t active = add_segments(on, pool, out.segments);
            Lock lock(on.mutex);
            on.record(TraceEntry(TraceEntry::SNAPSHOT, i, 0, active, nullptr, pool, 0));
            if (with_traces)
                out.device_traces.emplace_back(on.trace.begin(), on.trace.end());
        }
        if (Lock lock(mutex); with_traces)
            out.external_annotations.assign(annotations.begin(), annotations.end());
        return out;
    }

    SnapshotInfo snapshot(MempoolId_t pool)
    {
        return snapshot(pool, true);
    }

    // ---- What is refused ----

    ShareableHandle shareIpcHandle(void * /* pointer */) override
    {
        refuse("sending a CUDA tensor to another process (CUDA IPC)");
    }

    std::shared_ptr<void> getIpcDevPtr(std::string /* handle */) override
    {
        refuse("receiving a CUDA tensor from another process (CUDA IPC)");
    }

    void setUseOnOOM(DeviceIndex /* device */, MempoolId_t /* id */, bool wanted)
    {
        if (wanted)
            refuse("MemPool(use_on_oom=True)");
    }

    void setUseOnOOM(DeviceIndex device, MempoolId_t id)
    {
        setUseOnOOM(device, id, true);
    }

    void setNoSplit(DeviceIndex /* device */, MempoolId_t /* id */) override
    {
        refuse("MemPool(no_split=True)");
    }

    std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex /* device */) override
    {
        refuse("getExpandableSegmentSizes()");
    }

    void enable(bool caching) override
    {
        if (!caching)
            refuse("caching_allocator_enable(False)");
    }

    bool isEnabled() const override
    {
        return true;
    }

  private:
    struct Live {
        Gpu *gpu;
        ul_stream *stream;
        size_t size;
        Context context;
        std::map<ul_stream *, ul_device *> elsewhere = {}; // Other devices' streams that use it.
    };

    Gpu &gpu(DeviceIndex index)
    {
        TORCH_CHECK(index >= 0 && index < count, "Invalid device argument ", int(index),
                    ": did you call init?");
        return *gpus[uint8_t(index)];
    }

    static c10::DataPtr own(void *pointer, const Gpu &on)
    {
        return {pointer, pointer, release, c10::Device(c10::kCUDA, on.index)};
    }

    static int64_t rounded(size_t size)
    {
        return int64_t((size + 511) / 512 * 512);
    }

    Context gather(RecordContext level) const
    {
        CreateContextFn recorder = contexts.load() >= level ? context_recorder.load() : nullptr;
        return recorder ? recorder() : nullptr;
    }

    // A listener slows every request, so there is one only while it is wanted.
    template <typename Change> void listen(Gpu &on, Change change)
    {
        Lock one_at_a_time(starting);
        bool wanted = locked(on.mutex, [&] {
            change(on);
            return on.most_entries || !on.trackers.empty();
        });
        check(ul_set_listener(on.allocator, wanted ? hear : nullptr, &on));
    }

    static void profile(const Gpu &on, void *pointer, int64_t change)
    {
        if (!c10::memoryProfilingEnabled())
            return;
        const ul_stats now = on.stats();
        c10::reportMemoryUsageToProfiler(pointer, change, size_t(now.allocated_bytes.all.current),
                                         size_t(now.reserved_bytes.all.current),
                                         {c10::kCUDA, on.index});
    }

    void remember(void *pointer, Live block)
    {
        if (const auto *tracer = c10::impl::GPUTrace::get_trace())
            (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, uintptr_t(pointer));
        profile(*block.gpu, pointer, rounded(block.size));
        Lock lock(mutex);
        live.emplace(pointer, std::move(block));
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
                          : ul_alloc_without_waiting(on.allocator, size, stream, &pointer);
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

    // Those of one pool, or of all. Returns their active bytes.
    size_t add_segments(Gpu &on, MempoolId_t pool, std::vector<SegmentInfo> &segments)
    {
        size_t active = 0;
        for (const ul_block_info &block : on.blocks()) {
            Context context = getContextForPointer(pointer_to(block.address));
            Lock lock(on.mutex);
            if (pool != MempoolId_t() && pool != on.id_of(block.pool))
                continue;
            if (block.address == block.segment_address)
                segments.push_back(describe_segment(on, block));
            SegmentInfo &segment = segments.back();
            BlockInfo &info = segment.blocks.emplace_back();
            info.size = block.size;
            info.requested_size = block.requested;
            info.allocated = block.allocated;
            info.active = block.allocated || block.pending;
            info.context_when_allocated = std::move(context);
            segment.requested_size += block.requested;
            segment.allocated_size += info.allocated ? block.size : 0;
            segment.active_size += info.active ? block.size : 0;
            active += info.active ? block.size : 0;
        }
        return active;
    }

    static SegmentInfo describe_segment(Gpu &on, const ul_block_info &block)
    {
        SegmentInfo segment;
        segment.device = on.index;
        segment.address = block.segment_address;
        segment.total_size = block.segment_size;
        segment.stream = on.handle_of(block.stream);
        segment.is_large = block.large;
        segment.is_expandable = block.expandable;
        segment.owner_private_pool_id = on.id_of(block.pool);
        return segment;
    }

    std::mutex starting;
    std::array<std::unique_ptr<Gpu>, C10_COMPILE_TIME_MAX_GPUS> gpus;
    std::atomic<DeviceIndex> count = 0;
    std::atomic<bool> recording = false;
    std::atomic<CreateContextFn> context_recorder = nullptr;
    std::atomic<RecordContext> contexts = RecordContext::NEVER;

    std::mutex mutex; // Guards the rest.
    std::unordered_map<void *, Live> live;
    std::vector<OutOfMemoryObserver> observers;
    std::deque<AnnotationEntry> annotations;
    size_t most_annotations = 0;
};

Hook *hook; // Never destroyed: tensors outlive every destructor.

void release(void *pointer)
{
    hook->raw_delete(pointer);
}

} // namespace
// NOLINTEND(misc-non-private-member-variables-in-classes)

// False if the allocator that is there has started.
extern "C" __attribute__((visibility("default"))) bool
ullage_torch_cuda_install(bool (*grow)(uint64_t size))
{
    if (!hook) {
        if (get()->initialized())
            return false;
        hook = new Hook;
        c10::cuda::CUDACachingAllocator::allocator = hook;
        c10::SetAllocator(c10::kCUDA, hook, UINT8_MAX); // For torch.accelerator.
    }
    hook->grow = grow ? grow : hook->grow;
    return true;
}
