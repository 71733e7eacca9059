#include <semaphore.h>

#include "support.h"

static void wait_for(void *gate)
{
    sem_wait(gate);
}

static void double_it(void *number)
{
    *(int *)number *= 2;
}

static void add_one(void *number)
{
    ++*(int *)number;
}

static void host_events_order_work_across_streams(void **state)
{
    ul_device *device;
    ul_stream *side;
    ul_event *event;
    sem_t gate;
    int number = 3;
    bool done;
    sem_init(&gate, 0, 0);
    OK(ul_device_open_host(0, &device));
    OK(ul_stream_create(device, &side));
    OK(ul_event_create(device, &event));
    OK(ul_event_query(event, &done));
    assert_true(done);

    OK(ul_stream_launch(device, side, wait_for, &gate));
    OK(ul_stream_launch(device, side, double_it, &number));
    OK(ul_event_record(event, side));
    OK(ul_stream_wait_event(NULL, event));
    OK(ul_stream_launch(device, NULL, add_one, &number));
    OK(ul_event_query(event, &done));
    assert_false(done);

    sem_post(&gate);
    OK(ul_event_synchronize(event));
    OK(ul_stream_synchronize(device, NULL));
    assert_int_equal(number, 7);
    ul_event_destroy(event);
    ul_device_close(device);
    sem_destroy(&gate);
}

static void a_stream_of_another_device_is_refused(void **state)
{
    bench ours = open_bench(&TIGHT, UL_GIB), theirs = open_bench(&TIGHT, UL_GIB);
    void *block = take(&ours, 1, 0), *other;
    assert_int_equal(ul_alloc(ours.allocator, 1, theirs.streams[0], &other),
                     UL_ERR_INVALID_ARGUMENT);
    assert_int_equal(ul_free(ours.allocator, block, theirs.streams[0]), UL_ERR_INVALID_ARGUMENT);
    assert_error_says("another device");
    drop(&ours, block);
    close_bench(&ours);
    close_bench(&theirs);
}

static void streams_can_be_made_and_destroyed_without_end(void **state)
{
    ul_device *device;
    ul_stream *stream;
    OK(ul_device_open_virtual(UL_GIB, &device));
    for (int i = 0; i < 3 * UL_MAX_STREAMS; i++) {
        OK(ul_stream_create(device, &stream));
        OK(ul_stream_destroy(stream));
    }
    for (int i = 1; i < UL_MAX_STREAMS; i++)
        OK(ul_stream_create(device, &stream));
    assert_int_equal(ul_stream_create(device, &stream), UL_ERR_INVALID_ARGUMENT);
    ul_device_close(device);
}

static void the_host_gives_real_memory_up_to_its_capacity(void **state)
{
    const flavour *kind = *state;
    bench self = {0};
    OK(ul_device_open_host(40 * UL_MIB, &self.device));
    OK(ul_allocator_create(self.device, kind->policy, kind->settings, &self.allocator));
    for (int round = 0; round < 2; round++) {
        char *block = take(&self, 40 * UL_MIB, 0);
        memset(block, 7, 40 * UL_MIB);
        assert_true(is_refused(&self, 1));
        assert_int_equal(block[40 * UL_MIB - 1], 7);
        drop(&self, block);
        block = take(&self, 100, 0);
        block[99] = 1;
        drop(&self, block);
    }
    close_bench(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(host_events_order_work_across_streams),
        cmocka_unit_test(a_stream_of_another_device_is_refused),
        cmocka_unit_test(streams_can_be_made_and_destroyed_without_end),
        EVERY_FLAVOUR(the_host_gives_real_memory_up_to_its_capacity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
