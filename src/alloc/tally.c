#include "alloc/tally.h"

#include <string.h>

static int64_t lesser(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static void move_ceiling(ul_tally *tally, size_t row, size_t counter, int64_t change)
{
    tally->ceiling[row][counter] += change;
    tally->room[row][counter] += change;
}

bool ul_tally_borrow(ul_tally *tally, ul_tally *lender)
{
    bool enough = true;
    for (size_t row = 0; row < UL_ROW_COUNT; row++) {
        for (size_t counter = 0; counter < UL_COUNTER_COUNT; counter++) {
            int64_t spare = lender->room[row][counter];
            /* Beyond what is needed now, take toward what the lane has needed before, so that
             * one settlement covers the rest of its climb. */
            int64_t needed = lesser(-tally->room[row][counter], spare);
            int64_t likely = tally->highest[row][counter] - tally->ceiling[row][counter];
            int64_t taken = lesser(likely, spare / 2);
            taken = taken > needed ? taken : needed;
            if (taken > 0) {
                move_ceiling(lender, row, counter, -taken);
                move_ceiling(tally, row, counter, taken);
            }
            enough &= tally->room[row][counter] >= 0;
        }
    }
    return enough;
}

void ul_tally_raise_ceilings(ul_tally *tally)
{
    for (size_t row = 0; row < UL_ROW_COUNT; row++) {
        for (size_t counter = 0; counter < UL_COUNTER_COUNT; counter++) {
            if (tally->room[row][counter] < 0)
                move_ceiling(tally, row, counter, -tally->room[row][counter]);
            if (tally->ceiling[row][counter] > tally->highest[row][counter])
                tally->highest[row][counter] = tally->ceiling[row][counter];
        }
    }
}

static void add_stat(const ul_tally *tally, size_t row, size_t counter, uint64_t raised,
                     ul_stat *stat)
{
    int64_t current = ul_tally_current(tally, row, counter);
    stat->current += current;
    stat->peak += tally->ceiling[row][counter];
    /* Totals wrap rather than overflow. */
    stat->allocated = (int64_t)((uint64_t)stat->allocated + raised);
    stat->freed = (int64_t)((uint64_t)stat->freed + raised +
                            (uint64_t)(tally->at_reset[row][counter] - current));
}

void ul_tally_add_to(const ul_tally *tally, ul_stats *stats)
{
    ul_pooled_stat *targets[UL_COUNTER_COUNT] = {
        [UL_ALLOCATION] = &stats->allocation,
        [UL_ALLOCATED_BYTES] = &stats->allocated_bytes,
        [UL_ACTIVE] = &stats->active,
        [UL_ACTIVE_BYTES] = &stats->active_bytes,
        [UL_REQUESTED_BYTES] = &stats->requested_bytes,
        [UL_INACTIVE_SPLIT] = &stats->inactive_split,
        [UL_INACTIVE_SPLIT_BYTES] = &stats->inactive_split_bytes,
    };
    for (size_t counter = 0; counter < UL_COUNTER_COUNT; counter++) {
        uint64_t small = tally->raised[UL_ROW_SMALL][counter];
        uint64_t large = tally->raised[UL_ROW_LARGE][counter];
        add_stat(tally, UL_ROW_SMALL, counter, small, &targets[counter]->small_pool);
        add_stat(tally, UL_ROW_LARGE, counter, large, &targets[counter]->large_pool);
        add_stat(tally, UL_ROW_ALL, counter, small + large, &targets[counter]->all);
    }
}

void ul_tally_reset_peak(ul_tally *tally, size_t row, size_t counter)
{
    move_ceiling(tally, row, counter, -tally->room[row][counter]);
    tally->highest[row][counter] = tally->ceiling[row][counter];
}

void ul_tally_reset_peaks(ul_tally *tally)
{
    for (size_t row = 0; row < UL_ROW_COUNT; row++)
        for (size_t counter = 0; counter < UL_COUNTER_COUNT; counter++)
            ul_tally_reset_peak(tally, row, counter);
}

void ul_tally_reset_accumulated(ul_tally *tally)
{
    memset(tally->raised, 0, sizeof tally->raised);
    for (size_t row = 0; row < UL_ROW_COUNT; row++)
        for (size_t counter = 0; counter < UL_COUNTER_COUNT; counter++)
            tally->at_reset[row][counter] = ul_tally_current(tally, row, counter);
}

void ul_stat_move(ul_stat *stat, int64_t change)
{
    int64_t *total = change > 0 ? &stat->allocated : &stat->freed;
    *total = (int64_t)((uint64_t)*total + (uint64_t)(change > 0 ? change : -change));
    stat->current += change;
    if (stat->current > stat->peak)
        stat->peak = stat->current;
}

void ul_stat_reset_peak(ul_stat *stat)
{
    stat->peak = stat->current;
}

void ul_pooled_stat_move(ul_pooled_stat *stat, bool large, int64_t change)
{
    ul_stat_move(&stat->all, change);
    ul_stat_move(large ? &stat->large_pool : &stat->small_pool, change);
}
