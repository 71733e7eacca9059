/* A stand-in for libze_loader.so.1, with one driver. Each context serves the first device that it
 * is used with. */
#ifndef STANDINS_LEVEL_ZERO_STANDIN_H
#define STANDINS_LEVEL_ZERO_STANDIN_H

#include <level_zero/zes_api.h>

#include "../machine.h"

#define INVALID ZE_RESULT_ERROR_INVALID_ARGUMENT
#define COMPUTE_GROUP 1
#define LARGEST_ALLOCATION (machine_capacity() / 4)

enum { CONTEXT = 0x2e2e, DEVICE, LIST, POOL, EVENT };

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
struct _ze_device_handle_t {
    int type, index;
};

struct _ze_context_handle_t {
    int type, device;
    bool bound;
};
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

bool serves(ze_context_handle_t context, ze_device_handle_t device);

#define IS_PLAIN(descriptor, name)                                                                 \
    ((descriptor)->stype == ZE_STRUCTURE_TYPE_##name && !(descriptor)->pNext)

#endif
