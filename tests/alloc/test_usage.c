#include "support.h"

#define BLOCKS 40
#define REGIONS 5

typedef struct watched {
    ul_region *region;
    uint64_t allocated, reserved;
} watched;

/* Peaks are worked out here from the current values after every step. No request gives memory back
 * before it grows, so that misses none. */
static void regions_and_resets_do_not_disturb_each_other(void **state)
{
    bench self = open_bench(*state, 64 * UL_GIB);
    void *blocks[BLOCKS] = {0};
    watched all[1 + REGIONS] = {{0}}, *own = &all[REGIONS];
    uint64_t seed = 11;
    for (int step = 0; step < 20000; step++) {
        uint64_t choice = roll(&seed, 40);
        void **block = &blocks[roll(&seed, BLOCKS)];
        watched *one = &all[roll(&seed, REGIONS)];
        if (choice == 0) {
            OK(ul_reset_peak_allocated(self.allocator));
            own->allocated = 0;
        } else if (choice == 1) {
            OK(ul_reset_peak_reserved(self.allocator));
            own->reserved = 0;
        } else if (choice == 2) {
            OK(ul_reset_peak_stats(self.allocator));
            *own = (watched){0};
        } else if (choice == 3) {
            OK(ul_empty_cache(self.allocator));
        } else if (choice < 6) {
            ul_region_end(one->region);
            *one = (watched){0};
            OK(choice == 4 ? ul_region_begin(self.allocator, &one->region, NULL) : UL_OK);
        } else if (*block) {
            drop(&self, *block);
            *block = NULL;
        } else {
            *block = take(&self, roll_size(&seed, 22), roll(&seed, BENCH_STREAMS));
        }

        ul_stats stats = stats_of(&self);
        for (one = all; one <= own; one++) {
            ul_usage seen;
            one->allocated = ul_max(one->allocated, (uint64_t)stats.allocated_bytes.all.current);
            one->reserved = ul_max(one->reserved, (uint64_t)stats.reserved_bytes.all.current);
            if (one != own && !one->region)
                continue;
            OK(one == own ? ul_get_usage(self.allocator, &seen)
                          : ul_region_read(one->region, &seen));
            assert_int_equal(seen.allocated, stats.allocated_bytes.all.current);
            assert_int_equal(seen.peak_allocated, one->allocated);
            assert_int_equal(seen.peak_reserved, one->reserved);
        }
        assert_int_equal(stats.allocated_bytes.all.peak, own->allocated);
        assert_int_equal(stats.reserved_bytes.all.peak, own->reserved);
        assert_true(stats.allocated_bytes.large_pool.peak <= stats.allocated_bytes.all.peak);
        assert_true(stats.reserved_bytes.small_pool.peak <= stats.reserved_bytes.all.peak);
    }
    for (size_t i = 0; i < REGIONS; i++)
        ul_region_end(all[i].region);
    close_bench(&self);
}

static void one_reset_leaves_the_other_peaks(void **state)
{
    bench self = open_bench(&TIGHT, UL_GIB);
    drop(&self, take(&self, 8 * UL_MIB, 0));
    OK(ul_empty_cache(self.allocator));
    OK(ul_reset_peak_allocated(self.allocator));
    ul_stats stats = stats_of(&self);
    assert_int_equal(stats.allocated_bytes.all.peak, 0);
    assert_int_equal(stats.active_bytes.all.peak, 8 * UL_MIB);
    assert_int_equal(stats.reserved_bytes.all.peak, 8 * UL_MIB);
    close_bench(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        EVERY_FLAVOUR(regions_and_resets_do_not_disturb_each_other),
        cmocka_unit_test(one_reset_leaves_the_other_peaks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
