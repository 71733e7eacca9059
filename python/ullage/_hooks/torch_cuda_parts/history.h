// PyTorch's own history and snapshots.
#ifndef UL_TORCH_CUDA_HISTORY_H
#define UL_TORCH_CUDA_HISTORY_H

#include "pools.h"

namespace ullage_cuda
{

class History : public Pools
{
  public:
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

  private:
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

    std::atomic<bool> recording = false;
    std::deque<AnnotationEntry> annotations; // These two are under the mutex.
    size_t most_annotations = 0;
};

} // namespace ullage_cuda
#endif
