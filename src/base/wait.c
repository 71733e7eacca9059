#include "base/wait.h"

#include <stdatomic.h>
#include <time.h>

#include "ullage/status.h"

static void (*_Atomic wait_hook)(void);

void ul_set_wait_hook(void (*hook)(void))
{
    wait_hook = hook;
}

void ul_about_to_wait(void)
{
    void (*hook)(void) = wait_hook;
    if (hook)
        hook();
}

int64_t ul_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
