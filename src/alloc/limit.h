/* ULLAGE_LIMIT: "8GiB" for every device, or "cuda=8GiB,host=32GiB" by kind. */
#ifndef UL_ALLOC_LIMIT_H
#define UL_ALLOC_LIMIT_H

#include "base/error.h"

/* Checks all of `text`, and lowers *limit to what it gives that kind. NULL is empty. */
ul_status ul_limit_apply(const char *text, const char *kind, uint64_t *limit);

#endif
