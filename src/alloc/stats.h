#ifndef UL_ALLOC_STATS_H
#define UL_ALLOC_STATS_H

#include "ullage/stats.h"

/* Ignores a key that ul_stats_key() does not give. */
void ul_stats_set(ul_stats *stats, const char *key, int64_t value);

#endif
