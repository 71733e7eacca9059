/* Telling the caller how far long work has come. */
#ifndef UL_BASE_PROGRESS_H
#define UL_BASE_PROGRESS_H

#include "base/base.h"

/* Called often; `total` is 0 if it is not known. */
typedef void ul_progress(const char *task, uint64_t done, uint64_t total);

#endif
