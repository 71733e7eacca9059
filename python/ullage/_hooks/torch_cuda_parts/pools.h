// Private pools, for graphs and MemPool, and the checkpoints of torch.compile's graph trees.
#ifndef UL_TORCH_CUDA_POOLS_H
#define UL_TORCH_CUDA_POOLS_H

#include "requests.h"

namespace ullage_cuda
{

struct Checkpoint : AllocatorState {
    MempoolId_t pool;
    std::vector<ul_block_info> blocks;
};

template <typename Allocator>
concept MarksCaptures = requires(Allocator &allocator)
{
    allocator.markCaptureBegin(0);
};

class Pools : public Requests
{
  public:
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

    // A capture's route comes before the capture begins, and takes no stream until then. Where
    // PyTorch does not mark captures, any route may be one's.
    void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                             std::function<bool(cudaStream_t)> filter) override
    {
        Gpu &on = gpu(device);
        if (Lock lock(on.mutex); std::ranges::count(on.routes, id, &Route::pool))
            TORCH_CHECK(false, "beginAllocateToPool: already recording to mempool_id");
        bool is_announced =
            !MarksCaptures<CUDAAllocator> || !filter(c10::cuda::getCurrentCUDAStream(device));
        createOrIncrefPool(device, id, static_cast<CUDAAllocator *>(nullptr));
        if (is_announced)
            check(ul_capture_announce(on.device));
        Lock lock(on.mutex);
        on.routes.push_back({id, std::move(filter), is_announced});
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t id) override
    {
        Gpu &on = gpu(device);
        Lock lock(on.mutex);
        auto route = std::ranges::find(on.routes, id, &Route::pool);
        TORCH_CHECK(route != on.routes.end(),
                    "endAllocateToPool: not currently recording to mempool_id");
        if (route->is_announced)
            check(ul_capture_withdraw(on.device));
        on.routes.erase(route);
    }

    void markCaptureBegin(DeviceIndex device)
    {
        Gpu &on = gpu(device);
        check(ul_capture_announce(on.device));
        Lock lock(on.mutex);
        on.marked_captures++;
    }

    void markCaptureEnd(DeviceIndex device)
    {
        Gpu &on = gpu(device);
        Lock lock(on.mutex);
        TORCH_CHECK(on.marked_captures, "markCaptureEnd: no capture has been marked");
        on.marked_captures--;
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
};

} // namespace ullage_cuda
#endif
