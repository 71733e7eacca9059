#include <stdatomic.h>
#include <stdio.h>
#include <unwind.h>

#include "faults/inject.h"

#define MOST_CALLS (1 << 18)
#define FRAMES 11
#define FRAMES_OF_A_PLACE 7 /* Unless it is in a driver, which has some of its own. */

typedef struct stack {
    size_t count;
    uintptr_t frames[FRAMES];
} stack;

static fault present;
static stack first_struck;
static atomic_bool started, healed;
static atomic_size_t calls, struck;
static uint64_t places[MOST_CALLS];
static _Thread_local bool is_spared = true;

void faults_start(fault chosen)
{
    present = chosen;
    calls = struck = 0;
    healed = is_spared = false;
    started = true;
}

void faults_heal(void)
{
    healed = true;
}

size_t faults_stop(void)
{
    started = false;
    return calls;
}

const fault *faults_present(void)
{
    return started && !is_spared ? &present : NULL;
}

size_t faults_struck(void)
{
    return struck;
}

bool faults_spare(bool spared)
{
    bool before = is_spared;
    is_spared = spared;
    return before;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
    stack *self = argument;
    self->frames[self->count++] = _Unwind_GetIP(context);
    return self->count < FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static stack present_stack(void)
{
    stack found = {0};
    _Unwind_Backtrace(add_frame, &found);
    return found;
}

bool faults_due(fault_kind kind)
{
    if (!faults_present() || kind != present.kind)
        return false;
    size_t nth = ++calls;
    if (!present.nth && nth < MOST_CALLS) {
        stack here = present_stack();
        places[nth] = ul_hash_bytes(
            here.frames, sizeof *here.frames * (kind == FAULT_DRIVER ? FRAMES : FRAMES_OF_A_PLACE));
    }
    bool due =
        present.nth && !healed && (present.lasting ? nth >= present.nth : nth == present.nth);
    if (due && !struck++)
        first_struck = present_stack();
    return due;
}

void faults_print_place(void)
{
    extern const char __executable_start[]; // NOLINT(bugprone-reserved-identifier,cert-dcl*)
    fputs("    addr2line -fpse test_faults", stderr);
    for (size_t i = 0; struck && i < first_struck.count; i++)
        fprintf(stderr, " %zx", first_struck.frames[i] - 1 - (uintptr_t)__executable_start);
    fputc('\n', stderr);
}

uint64_t faults_place(size_t nth)
{
    return nth < MOST_CALLS ? places[nth] : 0;
}
