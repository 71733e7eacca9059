/* Opening a vendor's library at run time.
 *
 * A back end lists the functions that it calls once, as a macro of X(result, name, (arguments)).
 * UL_DRIVER_FIELD makes a struct of pointers from the list, and UL_DRIVER_NAME their names. */
#ifndef UL_DEVICE_DRIVER_H
#define UL_DEVICE_DRIVER_H

#include "base/error.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define UL_DRIVER_FIELD(result, name, arguments) result(*name) arguments;
#define UL_DRIVER_NAME(result, name, arguments) #name "\0"

/* Opens `file`, or else `other_file` unless that is NULL. `what` is for the message: what the user
 * would install. The library stays loaded. */
ul_status ul_driver_open(const char *file, const char *other_file, const char *what, void **out);

/* Fills the struct `api` from byte `offset` on. Missing ones are NULL, and an error unless
 * `optional`. */
ul_status ul_driver_resolve(void *library, const char *names, bool optional, void *api,
                            size_t offset);

/* Resolves one list, whose first function is `first`. */
#define UL_DRIVER_RESOLVE(library, list, optional, api, first)                                     \
    ul_driver_resolve(library, list(UL_DRIVER_NAME), optional, &(api),                             \
                      offsetof(__typeof__(api), first))

#endif
