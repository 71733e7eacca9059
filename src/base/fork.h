/* Objects that must act around a fork(), because only the forking thread goes on in the child. */
#ifndef UL_BASE_FORK_H
#define UL_BASE_FORK_H

#include "base/base.h"

typedef enum ul_fork_stage { UL_BEFORE_FORK, UL_IN_PARENT, UL_IN_CHILD } ul_fork_stage;

/* A member of `owner`. Guards act in no set order, and none may wait without a limit. */
typedef struct ul_fork_guard {
    struct ul_fork_guard *next, **link;
    void (*act)(void *owner, ul_fork_stage stage);
    void *owner;
} ul_fork_guard;

void ul_fork_watch(ul_fork_guard *guard, void (*act)(void *, ul_fork_stage), void *owner);

/* A guard that is all zeros is fine. */
void ul_fork_unwatch(ul_fork_guard *guard);

#endif
