/* libFuzzer's entry: `FUZZ_TARGET=hlo FUZZ_SECONDS=60 fuzzer CORPUS`. Time is that of the CPU,
 * since libFuzzer's own limits go by the clock, and mislead on a busy machine. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "targets.h"

#define SECONDS_FOR_AN_INPUT 10

static const fuzz_target *target = FUZZ_TARGETS;
static timer_t watchdog;

static timer_t timer_for(int signal)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    timer_t timer;
    if (timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer) != 0)
        abort();
    return timer;
}

static void set(timer_t timer, long seconds)
{
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, NULL);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *name = getenv("FUZZ_TARGET"), *seconds = getenv("FUZZ_SECONDS");
    while (target->name && (!name || strcmp(name, target->name) != 0))
        target++;
    if (!target->name) {
        fputs("FUZZ_TARGET must name a target of tests/fuzz/targets.c\n", stderr);
        exit(2);
    }
    watchdog = timer_for(SIGABRT);
    if (seconds) /* libFuzzer takes this signal as a request to finish. */
        set(timer_for(SIGUSR1), strtol(seconds, NULL, 10));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    set(watchdog, SECONDS_FOR_AN_INPUT);
    target->run((fuzz_input){data, size, .variant = size});
    set(watchdog, 0);
    return 0;
}
