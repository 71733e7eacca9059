/* What the stand-in has to tell the Python glue, and the two entry points by which it does. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "dryrun/standin/standin.h"

#define NAME_SIZE 96
#define SLOTS 1000

typedef int callback(void *);
typedef int scheduler(callback *, void *);

static scheduler *_Atomic schedule;
static callback *_Atomic listener;

static char refused[NAME_SIZE];
static char bypassers[8][NAME_SIZE];

/* A refusal has to know its own name, so each name gets one of a row of functions. */
static char slot_names[SLOTS][NAME_SIZE];
static ul_map slot_of_name;

/* clang-format off */
#define TEN(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7) X(n##8) X(n##9)
#define HUNDRED(X, n) TEN(X, n##0) TEN(X, n##1) TEN(X, n##2) TEN(X, n##3) TEN(X, n##4) \
                      TEN(X, n##5) TEN(X, n##6) TEN(X, n##7) TEN(X, n##8) TEN(X, n##9)
#define THOUSAND(X) HUNDRED(X, 10) HUNDRED(X, 11) HUNDRED(X, 12) HUNDRED(X, 13) HUNDRED(X, 14) \
                    HUNDRED(X, 15) HUNDRED(X, 16) HUNDRED(X, 17) HUNDRED(X, 18) HUNDRED(X, 19)
#define DEFINE(n) static int refuse_##n(void) { return ul_news_refuse(slot_names[(n) - SLOTS]); }
#define LIST(n) refuse_##n,
/* clang-format on */

THOUSAND(DEFINE)
static int (*const REFUSALS[SLOTS])(void) = {THOUSAND(LIST)};

void *ul_news_refusal(const char *name)
{
    uint64_t key = ul_hash_bytes(name, strlen(name));
    ul_machine_lock();
    const uint64_t *found = ul_map_find(&slot_of_name, key);
    uint64_t slot = found ? *found : slot_of_name.count;
    if (slot >= SLOTS - 1 || ul_map_put(&slot_of_name, key, slot) != UL_OK) {
        slot = SLOTS - 1;
        name = "a function of CUDA's libraries";
    }
    snprintf(slot_names[slot], NAME_SIZE, "%s", name);
    ul_machine_unlock();
    return (void *)REFUSALS[slot];
}

int ul_news_refuse(const char *name)
{
    ul_machine_lock();
    if (!*refused)
        snprintf(refused, sizeof refused, "%s", name);
    ul_machine_unlock();
    ul_news_ring();
    return UL_CUDA_NOT_SUPPORTED;
}

void ul_news_bypass(const void *caller)
{
    Dl_info library;
    const char *path = dladdr(caller, &library) ? library.dli_fname : "a library";
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s", strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
    ul_machine_lock();
    size_t i = 0;
    while (i + 1 < UL_COUNT_OF(bypassers) && *bypassers[i] && strcmp(bypassers[i], name) != 0)
        i++;
    memcpy(bypassers[i], name, sizeof name);
    ul_machine_unlock();
    ul_news_ring();
}

void ul_news_ring(void)
{
    scheduler *later = schedule;
    if (later)
        later(listener, NULL);
}

/* Whenever there is news, `later`, unless NULL, is given `function`. It is Python's
 * Py_AddPendingCall(): news comes on threads that hold PyTorch's locks, where waiting for the
 * interpreter could deadlock. */
UL_ENTRY void ul_dryrun_listen(scheduler *later, callback *function)
{
    if (later)
        listener = function;
    schedule = later;
    ul_guard_imports();
}

/* Writes the lines "device" and "estimate" of dryrun/parts.h, "refused FUNCTION", and "bypassed
 * LIBRARY". 16 KiB hold them all. */
UL_ENTRY void ul_dryrun_describe(char *text, size_t size)
{
    *text = '\0';
    FILE *file = fmemopen(text, size, "w");
    if (!file)
        return;
    ul_machine_lock();
    if (*refused)
        fprintf(file, "refused %s\n", refused);
    for (size_t i = 0; i < UL_COUNT_OF(bypassers) && *bypassers[i]; i++)
        fprintf(file, "bypassed %s\n", bypassers[i]);
    ul_ledger_describe(file);
    ul_machine_unlock();
    fclose(file);
}
