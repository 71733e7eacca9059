/* Offsets for buffers whose lifetimes are known, so that no two live ones overlap.
 *
 * Time is a circle of `period` instants, which suits a repeating step: a buffer may live past
 * the end and into the next round. A schedule that does not repeat simply never wraps. */
#ifndef UL_PACK_PACK_H
#define UL_PACK_PACK_H

#include "base/error.h"

typedef struct ul_buffer {
    uint64_t size;   /* Not 0. */
    uint64_t offset; /* The result, or given if `fixed`. */
    uint32_t start;  /* Below the period. */
    uint32_t length; /* From 1 to the period. */
    bool fixed;      /* Already placed: the others go around it. */
} ul_buffer;

/* The most bytes that are live at one instant, fixed buffers aside: a bound on any packing. */
ul_status ul_pack_load(const ul_buffer *buffers, size_t count, uint32_t period, uint64_t *load);

/* Places the buffers that are not fixed; *height is the end of the highest of them. It runs the
 * heuristic of greedy.h until the height is `good_enough`, or its cap on work is reached. */
ul_status ul_pack(ul_buffer *buffers, size_t count, uint32_t period, uint64_t good_enough,
                  uint64_t *height);

/* Searches for a lower packing of the placed buffers that lie from `base` up, where no other is in
 * their way, until *height is `good_enough` or about `seconds` of steps are spent. */
ul_status ul_pack_lower(ul_buffer *buffers, size_t count, uint32_t period, uint64_t base,
                        uint64_t good_enough, double seconds, uint64_t *height);

/* Given placed buffers in the order of their starts, sets distances[i] to how many places later,
 * going round the circle, the next buffer comes that shares an address with buffer i: from 1 to
 * `count`, which is itself again. It looks at addresses only, never at lifetimes. */
ul_status ul_pack_reuse_distances(const ul_buffer *buffers, size_t count, uint32_t *distances);

#endif
