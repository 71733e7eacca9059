/* The process's malloc(), in front of the C library's or a sanitizer's. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "faults/inject.h"
#include "ullage/status.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define DECLARE_NEXT(result, name, arguments)                                                      \
    result __libc_##name arguments;                                                                \
    __attribute__((weak)) result __interceptor_##name arguments
#define NEXT(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

DECLARE_NEXT(void *, malloc, (size_t));
DECLARE_NEXT(void *, calloc, (size_t, size_t));
DECLARE_NEXT(void *, realloc, (void *, size_t));
DECLARE_NEXT(void *, memalign, (size_t, size_t));
DECLARE_NEXT(void, free, (void *));
__typeof__(mmap) __real_mmap;
__typeof__(mprotect) __real_mprotect;
__typeof__(munmap) __real_munmap;
__typeof__(pthread_create) __real_pthread_create;
extern const char __executable_start[], etext[];

/* ---- What is held: a table with open addressing ---- */

#define SLOT_BITS 16
#define NEXT_SLOT(slot) (((slot) + 1) % UL_COUNT_OF(held))

static const void *held[1 << SLOT_BITS];
static atomic_size_t held_count;
static atomic_flag locked;

static void lock(void)
{
    while (atomic_flag_test_and_set(&locked))
        sched_yield();
}

static size_t slot_of(const void *block)
{
    size_t slot = ul_scramble((uintptr_t)block) >> (64 - SLOT_BITS);
    while (held[slot] && held[slot] != block)
        slot = NEXT_SLOT(slot);
    return slot;
}

static void *hold(void *block)
{
    if (!block)
        return NULL;
    lock();
    size_t slot = slot_of(block);
    held_count += !held[slot];
    held[slot] = block;
    if (held_count == UL_COUNT_OF(held))
        abort();
    atomic_flag_clear(&locked);
    return block;
}

static void let_go(const void *block)
{
    if (!held_count)
        return;
    lock();
    size_t slot = slot_of(block);
    held_count -= held[slot] != NULL;
    for (const void *moved; (moved = held[slot]); slot = NEXT_SLOT(slot)) {
        held[slot] = NULL;
        if (moved != block)
            held[slot_of(moved)] = moved;
    }
    atomic_flag_clear(&locked);
}

void faults_forget_blocks(void)
{
    lock();
    for (size_t slot = 0; held_count; slot++) {
        held_count -= held[slot] != NULL;
        held[slot] = NULL;
    }
    atomic_flag_clear(&locked);
}

size_t faults_blocks_held(void)
{
    return held_count;
}

/* ---- The calls ---- */

static bool counts(const char *caller)
{
    const fault *present = faults_present();
    return present && (!present->own_memory || (caller >= __executable_start && caller < etext));
}

static bool is_refused(void)
{
    bool due = faults_due(FAULT_MEMORY);
    errno = due ? ENOMEM : errno;
    return due;
}

#define TAKE(call)                                                                                 \
    (!counts(__builtin_return_address(0)) ? (call) : is_refused() ? NULL : hold(call))

UL_API void *malloc(size_t size)
{
    return TAKE(NEXT(malloc)(size));
}

UL_API void *calloc(size_t nmemb, size_t size)
{
    return TAKE(NEXT(calloc)(nmemb, size));
}

UL_API void *aligned_alloc(size_t alignment, size_t size)
{
    return TAKE(NEXT(memalign)(alignment, size));
}

UL_API void *realloc(void *ptr, size_t size)
{
    return TAKE((let_go(ptr), NEXT(realloc)(ptr, size)));
}

UL_API void free(void *ptr)
{
    let_go(ptr);
    NEXT(free)(ptr);
}

/* A reserved range is cut at both ends, so only what is usable at once is followed. */
void *__wrap_mmap(void *address, size_t size, int access, int flags, int file, off_t offset)
{
    if (is_refused())
        return MAP_FAILED;
    void *memory = __real_mmap(address, size, access, flags, file, offset);
    bool followed = faults_present() && memory != MAP_FAILED && access != PROT_NONE && !address;
    return followed ? hold(memory) : memory;
}

int __wrap_munmap(void *address, size_t size)
{
    let_go(address);
    return __real_munmap(address, size);
}

int __wrap_mprotect(void *address, size_t size, int access)
{
    return access != PROT_NONE && is_refused() ? -1 : __real_mprotect(address, size, access);
}

typedef struct errand {
    void *(*work)(void *);
    void *argument;
} errand;

static void *run_errand(void *argument)
{
    errand self = *(errand *)argument;
    free(argument);
    faults_spare(false);
    void *result = self.work(self.argument);
    faults_spare(true);
    return result;
}

/* What a thread's start and end allocate is the C library's or a sanitizer's own affair. */
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*work)(void *), void *argument)
{
    errand *given = is_refused() ? NULL : NEXT(malloc)(sizeof *given);
    if (!given)
        return EAGAIN;
    *given = (errand){work, argument};
    bool spared = faults_spare(true);
    int result = __real_pthread_create(thread, attributes, run_errand, given);
    faults_spare(spared);
    if (result)
        free(given);
    return result;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
