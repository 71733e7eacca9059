/* The conformance suite: what every back end must do, tried through the public API. */
#ifndef UL_CONFORMANCE_SUITE_H
#define UL_CONFORMANCE_SUITE_H

#include "ullage/device.h"

#define UL_CHECK_COUNT 13

typedef enum ul_verdict { UL_PASSED, UL_FAILED, UL_NOT_APPLICABLE } ul_verdict;

typedef struct ul_check_result {
    const char *name;
    ul_verdict verdict;
    char detail[768]; /* Empty if it passed. */
} ul_check_result;

/* Runs every check under both policies, on allocators of its own. One of them fills the device.
 * Returns whether none failed. */
bool ul_conformance_run(ul_device *device, ul_check_result results[UL_CHECK_COUNT]);

#endif
