/* What Linux says about this machine. */
#ifndef UL_DEVICE_HOST_SYSTEM_H
#define UL_DEVICE_HOST_SYSTEM_H

#include "base/base.h"

/* The machine's memory, or the control group's limit where that is lower. `root` precedes /proc
 * and /sys, and is "" but in tests. False if nothing says what is available. */
bool ul_system_memory(const char *root, uint64_t *available, uint64_t *total);

/* Leaves `name` as it is if the system gives none. */
void ul_system_processor(char *name, size_t size);

#endif
