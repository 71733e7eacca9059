/* Lowering a packing for as long as a budget lasts. */
#ifndef UL_PACK_IMPROVE_H
#define UL_PACK_IMPROVE_H

#include "pack/greedy.h"

/* The puzzle has a packing and no fixed pieces. No packing is lower than *bound, which rises as
 * heights are ruled out. It stops at that or at `good_enough`. */
ul_status ul_improve(ul_greedy *greedy, uint64_t good_enough, double seconds, uint64_t *bound);

#endif
