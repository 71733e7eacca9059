/* Real threads, real streams and real memory. Each block is written and checked by queued work
 * after it has been freed, so handing it out or unmapping it too early spoils a pattern. */
#include <semaphore.h>
#include <unistd.h>

#include "support.h"

#define THREADS 4
#define SLOTS 12
#define STRIDE (64 * UL_KIB)

typedef struct parcel {
    uint64_t *words, size, pattern;
} parcel;

typedef struct worker {
    const bench *bench;
    ul_stream *own, *reader;
    ul_event *written;
    pthread_t thread;
    uint64_t seed;
    bool repeats;
} worker;

static atomic_int faults;
static atomic_int checked;

static void expect(ul_status status)
{
    faults += status != UL_OK;
}

static void write_pattern(void *argument)
{
    const parcel *block = argument;
    for (uint64_t at = 0; at + 8 <= block->size; at += STRIDE)
        block->words[at / 8] = block->pattern;
}

static void check_pattern(void *argument)
{
    parcel *block = argument;
    for (uint64_t at = 0; at + 8 <= block->size; at += STRIDE)
        faults += block->words[at / 8] != block->pattern;
    checked++;
    free(block);
}

static parcel *start_block(worker *self, uint64_t size)
{
    void *memory;
    parcel *block = malloc(sizeof *block);
    if (!block || ul_alloc(self->bench->allocator, size, self->own, &memory) != UL_OK) {
        free(block);
        return NULL;
    }
    *block = (parcel){memory, size, ul_scramble(++self->seed)};
    expect(ul_stream_launch(self->bench->device, self->own, write_pattern, block));
    return block;
}

static void finish_block(const worker *self, parcel *block, bool elsewhere)
{
    void *memory = block->words;
    ul_stream *stream = elsewhere ? self->reader : self->own;
    if (elsewhere) {
        expect(ul_event_record(self->written, self->own));
        expect(ul_stream_wait_event(stream, self->written));
    }
    expect(ul_stream_launch(self->bench->device, stream, check_pattern, block));
    expect(ul_free(self->bench->allocator, memory, stream));
}

static void *work(void *argument)
{
    worker *self = argument;
    parcel *slots[SLOTS] = {0};
    for (uint64_t op = 0; op < 1500; op++) {
        uint64_t seed = self->repeats ? 4 * (op % 48) : (self->seed += 4);
        parcel **slot = &slots[roll(&seed, SLOTS)];
        if (*slot)
            finish_block(self, *slot, !self->repeats && op % 3 == 0);
        *slot = start_block(self, roll_size(&seed, 24));
        ul_stats stats;
        expect(ul_get_stats(self->bench->allocator, &stats));
        faults += stats.active_bytes.all.current > stats.reserved_bytes.all.current ||
                  stats.active_bytes.all.current > stats.active_bytes.all.peak;
        if (op % 500 == 499)
            expect(ul_empty_cache(self->bench->allocator));
    }
    for (size_t i = 0; i < SLOTS; i++)
        if (slots[i])
            finish_block(self, slots[i], false);
    return NULL;
}

static void memory_in_use_by_a_stream_is_never_handed_out(void **state)
{
    const flavour *kind = *state;
    bench shared = {0};
    worker workers[THREADS];
    faults = checked = 0;
    OK(ul_device_open_host(120 * UL_MIB, &shared.device));
    OK(ul_allocator_create(shared.device, kind->policy, kind->settings, &shared.allocator));
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){.bench = &shared, .seed = i << 32, .repeats = i == 0};
        OK(ul_stream_create(shared.device, &workers[i].own));
        OK(ul_event_create(shared.device, &workers[i].written));
    }
    workers[3].own = workers[2].own; /* Two threads share a stream. */
    for (size_t i = 0; i < THREADS; i++) {
        workers[i].reader = workers[(i + 2) % THREADS].own;
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        ul_event_destroy(workers[i].written);
    }
    ul_stats stats = stats_of(&shared);
    close_bench(&shared);
    assert_int_equal(faults, 0);
    assert_int_equal(checked, stats.allocation.all.allocated);
    assert_in_range(checked, 1000, THREADS * 1500);
}

static void *hold_a_block_at_a_time(void *argument)
{
    const worker *self = argument;
    for (int round = 0; round < 50000; round++) {
        void *block;
        expect(ul_alloc(self->bench->allocator, 512, self->own, &block));
        expect(ul_free(self->bench->allocator, block, self->own));
    }
    return NULL;
}

static void no_count_is_lost_between_threads(void **state)
{
    bench shared = open_bench(*state, UL_GIB);
    worker workers[THREADS];
    faults = 0;
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){.bench = &shared, .own = shared.streams[i % BENCH_STREAMS]};
        assert_int_equal(
            pthread_create(&workers[i].thread, NULL, hold_a_block_at_a_time, &workers[i]), 0);
    }
    for (int round = 0; round < 1000; round++)
        OK(ul_reset_peak_stats(shared.allocator));
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    ul_stats stats = stats_of(&shared);
    assert_int_equal(faults, 0);
    assert_int_equal(stats.allocation.all.freed, THREADS * 50000);
    assert_in_range(stats.allocation.all.peak, 0, THREADS);
    close_bench(&shared);
}

static sem_t gate;

static void wait_at_gate(void *unused)
{
    sem_wait(&gate);
}

static void *take_more_on_the_blocked_stream(void *shared)
{
    return take(shared, 500 * UL_MIB, 1);
}

/* As when a collective waits for its peer. A failure here is a hang, which CTest ends. */
static void a_blocked_stream_holds_up_only_its_own_requests(void **state)
{
    const flavour *kind = *state;
    bench shared = {0};
    pthread_t thread;
    sem_init(&gate, 0, 0);
    OK(ul_device_open_host(4 * UL_GIB, &shared.device));
    OK(ul_allocator_create(shared.device, kind->policy, kind->settings, &shared.allocator));
    OK(ul_stream_create(shared.device, &shared.streams[1]));
    void *freed = take(&shared, 400 * UL_MIB, 1);
    take(&shared, 2 * UL_MIB, 1);
    OK(ul_stream_launch(shared.device, shared.streams[1], wait_at_gate, NULL));
    drop(&shared, freed);
    int64_t given_back = stats_of(&shared).num_device_free;

    assert_int_equal(pthread_create(&thread, NULL, take_more_on_the_blocked_stream, &shared), 0);
    usleep(50000);
    take(&shared, 400 * UL_MIB, 0);
    assert_int_equal(stats_of(&shared).num_device_free, given_back);
    sem_post(&gate);
    pthread_join(thread, NULL);
    close_bench(&shared);
    sem_destroy(&gate);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        EVERY_FLAVOUR(memory_in_use_by_a_stream_is_never_handed_out),
        EVERY_FLAVOUR(a_blocked_stream_holds_up_only_its_own_requests),
        EVERY_FLAVOUR(no_count_is_lost_between_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
