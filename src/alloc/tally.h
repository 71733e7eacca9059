/* One lane's share of the counters that move with every block.
 *
 * Peaks are exact although lanes count without a common lock. Each lane has a ceiling for each
 * counter, and the ceilings add up to the counter's peak. While every lane is under its ceiling
 * the total cannot pass the peak, so nothing is shared. A lane that goes over settles: it takes
 * unused room from the others, and only what they cannot give raises the peak. */
#ifndef UL_ALLOC_TALLY_H
#define UL_ALLOC_TALLY_H

#include "base/base.h"
#include "ullage/stats.h"

typedef enum ul_counter {
    UL_ALLOCATION,
    UL_ALLOCATED_BYTES,
    UL_ACTIVE,
    UL_ACTIVE_BYTES,
    UL_REQUESTED_BYTES,
    UL_INACTIVE_SPLIT,
    UL_INACTIVE_SPLIT_BYTES,
    UL_COUNTER_COUNT
} ul_counter;

/* A heap's `large` is its row. */
enum { UL_ROW_SMALL, UL_ROW_LARGE, UL_ROW_ALL, UL_ROW_COUNT };

typedef struct ul_tally {
    int64_t room[UL_ROW_COUNT][UL_COUNTER_COUNT];  /* The ceiling less the current value. */
    uint64_t raised[UL_ROW_ALL][UL_COUNTER_COUNT]; /* Increases since the last reset. */
    int64_t ceiling[UL_ROW_COUNT][UL_COUNTER_COUNT];
    int64_t highest[UL_ROW_COUNT][UL_COUNTER_COUNT]; /* The most that this lane has needed. */
    int64_t at_reset[UL_ROW_COUNT][UL_COUNTER_COUNT];
} ul_tally;

/* The result is negative if the lane must settle; results may be or-ed together. */
UL_INLINE int64_t ul_tally_raise(ul_tally *tally, size_t row, ul_counter counter, uint64_t amount)
{
    tally->raised[row][counter] += amount;
    return (tally->room[row][counter] -= (int64_t)amount) |
           (tally->room[UL_ROW_ALL][counter] -= (int64_t)amount);
}

UL_INLINE void ul_tally_lower(ul_tally *tally, size_t row, ul_counter counter, uint64_t amount)
{
    tally->room[row][counter] += (int64_t)amount;
    tally->room[UL_ROW_ALL][counter] += (int64_t)amount;
}

/* Raises or lowers, by the sign of `change`. */
UL_INLINE int64_t ul_tally_move(ul_tally *tally, size_t row, ul_counter counter, int64_t change)
{
    if (change > 0)
        return ul_tally_raise(tally, row, counter, (uint64_t)change);
    ul_tally_lower(tally, row, counter, (uint64_t)-change);
    return 0;
}

static inline int64_t ul_tally_current(const ul_tally *tally, size_t row, size_t counter)
{
    return tally->ceiling[row][counter] - tally->room[row][counter];
}

/* Settling is: borrow from each other lane, then raise whatever ceilings are still too low.
 * Borrowing returns whether the lane now has enough. */
bool ul_tally_borrow(ul_tally *tally, ul_tally *lender);
void ul_tally_raise_ceilings(ul_tally *tally);

/* Adds this lane's share to `stats`. It must be settled. */
void ul_tally_add_to(const ul_tally *tally, ul_stats *stats);

void ul_tally_reset_peak(ul_tally *tally, size_t row, size_t counter);
void ul_tally_reset_peaks(ul_tally *tally);
void ul_tally_reset_accumulated(ul_tally *tally);

/* For the counters that move only while every lane is locked. */
void ul_stat_move(ul_stat *stat, int64_t change);
void ul_stat_reset_peak(ul_stat *stat);
void ul_pooled_stat_move(ul_pooled_stat *stat, bool large, int64_t change);

#endif
