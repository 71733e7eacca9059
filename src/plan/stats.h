/* Compiled memory stats as sums and as text. */
#ifndef UL_PLAN_STATS_H
#define UL_PLAN_STATS_H

#include "ullage/plan.h"

typedef struct ul_stats_line {
    char text[160];
} ul_stats_line;

/* MaxText's log line. */
ul_stats_line ul_compiled_stats_line(const ul_compiled_stats *stats);

/* Argument + output - alias + temp. */
uint64_t ul_compiled_stats_total(const ul_compiled_stats *stats, ul_space space);

#endif
