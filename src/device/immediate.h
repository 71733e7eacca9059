/* Streams and events for a back end whose work is done when it is queued. */
#ifndef UL_DEVICE_IMMEDIATE_H
#define UL_DEVICE_IMMEDIATE_H

#include "ullage/backend.h"

/* Fills in the table's eight entries for them. */
void ul_make_immediate(ul_backend *ops);

#endif
