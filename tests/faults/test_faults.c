/* usage: test_faults [all] [PART OF A NAME]. Without `all`, each place in the code fails only the
 * first time that a scenario passes it, and one that needs fresh processes has no lasting faults.
 */
#include <sys/wait.h>
#include <unistd.h>

#include "faults/files.h"
#include "faults/scenario.h"

#define MOST_SCENARIOS 128
#define PATIENCE_SECONDS 120
#define LEAK_TRIES 4
#define MOST_COMPLAINTS 12

static const struct {
    const char *name;
    ul_status statuses[4];
    const char *words[5];
} KINDS[FAULT_KINDS] = {
    {"host memory",
     {UL_ERR_NO_HOST_MEMORY, UL_ERR_NO_DEVICE_MEMORY, UL_ERR_DRIVER, UL_ERR_IO},
     {"out of host memory", "out of memory", "than this machine has", "Cannot allocate memory",
      "cannot start a thread"}},
    {"driver", {UL_ERR_DRIVER}, {"failed"}},
    {"full device", {UL_ERR_NO_DEVICE_MEMORY}, {"out of memory"}},
    {"file", {UL_ERR_IO}, {"No space left on device", "Input/output error"}},
};

static bool is_exhaustive;
static size_t injected[FAULT_KINDS], errors, complaints;
static ul_map tried; /* Places. */
static FILE *real_output, *real_errors;

typedef struct run {
    fault chosen;
    bool running, has_failed;
    size_t calls, struck, complaints;
    uint64_t results;
    void (*audit)(void *);
    void *audited;
} run;

static run now;

/* The scenario goes on, so that one run shows all that is wrong. */
#define COMPLAIN(...)                                                                              \
    do {                                                                                           \
        if (complaints + now.complaints++ < MOST_COMPLAINTS) {                                     \
            name_the_fault();                                                                      \
            print_error(__VA_ARGS__);                                                              \
        }                                                                                          \
    } while (0)

static void name_the_fault(void)
{
    print_error("With %s failing at call %zu%s:\n", KINDS[now.chosen.kind].name, now.chosen.nth,
                now.chosen.lasting ? " and all later" : "");
    faults_print_place();
}

void audit_with(void (*audit)(void *), void *argument)
{
    now.audit = audit;
    now.audited = argument;
}

void note_result(uint64_t value)
{
    now.results = ul_scramble(now.results + value + 1);
}

ul_status expecting(ul_status wanted, ul_status status)
{
    if (status == UL_OK)
        return ul_fail(UL_ERR_INTERNAL, "it worked, and should not have");
    return status == wanted ? UL_OK : status;
}

static bool is_fitting(fault_kind kind, ul_status status)
{
    bool named = false, worded = false;
    for (size_t i = 0; i < UL_COUNT_OF(KINDS[kind].statuses); i++)
        named |= status == KINDS[kind].statuses[i];
    for (size_t i = 0; i < UL_COUNT_OF(KINDS[kind].words) && KINDS[kind].words[i]; i++)
        worded |= strstr(ul_last_error(), KINDS[kind].words[i]) != NULL;
    return named && worded;
}

bool must_repeat(ul_status status, const char *call)
{
    if (status == UL_OK)
        return false;
    faults_heal();
    faults_spare(true);
    /* These tell of a failure on another thread, which may have been a second one. */
    bool is_late =
        strstr(ul_last_error(), "called too early") || strstr(ul_last_error(), "ended early");
    if ((now.has_failed && !is_late) || !faults_struck())
        fail_msg("%s, with no fault, gave status %d: %s", call, status, ul_last_error());
    if (!is_fitting(now.chosen.kind, status))
        COMPLAIN("%s gave status %d: %s\n", call, status, ul_last_error());
    now.has_failed = true;
    if (now.audit)
        now.audit(now.audited);
    faults_spare(false);
    return true;
}

static void run_here(const scenario *self)
{
    faults_forget_blocks();
    alarm(PATIENCE_SECONDS);
    faults_start(now.chosen);
    self->run(self->argument);
    now.calls = faults_stop();
    now.struck = faults_struck();
}

static void run_in_a_child(const scenario *self)
{
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (!child) {
        setenv("CMOCKA_TEST_ABORT", "1", true);
        run_here(self);
        leave_child(write(ends[1], &now, sizeof now) != sizeof now);
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], &now, sizeof now), sizeof now);
    close(ends[0]);
    assert_true(waitpid(child, &status, 0) == child && !status);
}

/* Returns the number of calls that could have failed. */
static size_t run_once(const scenario *self, fault chosen)
{
    complaints += now.complaints;
    now = (run){chosen, .running = true};
    (self->faults & FRESH ? run_in_a_child : run_here)(self);
    return now.calls;
}

/* Another thread may be about to free the last. */
static bool holds_memory(void)
{
    for (int i = 0; faults_blocks_held() && i < 20; i++)
        usleep(100U << i / 2);
    return faults_blocks_held();
}

/* A cache fills once, but a leak happens every time. */
static void judge(const scenario *self, fault chosen, uint64_t results)
{
    size_t descriptors = count_entries("/proc/self/fd");
    run_once(self, chosen);
    injected[chosen.kind] += now.struck != 0;
    errors += now.has_failed;
    if (now.results != results)
        COMPLAIN("the result is another, %s\n", now.has_failed ? "after an error" : "silently");
    int tries = 1;
    for (; tries <= LEAK_TRIES && holds_memory(); tries++)
        run_once(self, chosen);
    if (tries > LEAK_TRIES)
        COMPLAIN("%zu blocks are lost\n", faults_blocks_held());
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static bool is_chosen(fault chosen)
{
    uint64_t place = faults_place(chosen.nth) + chosen.kind;
    if (!is_exhaustive && ul_map_find(&tried, place))
        return false;
    OK(ul_map_put(&tried, place, 0));
    return true;
}

static void fail_each_call(void **state)
{
    const scenario *self = *state;
    fault chosen = {.own_memory = (self->faults & OWN_MEMORY) == OWN_MEMORY};
    complaints = now.complaints = 0;
    run_once(self, chosen);
    uint64_t results = now.results;
    size_t before = errors;
    if (!(self->faults & SHARES_CODE))
        ul_map_clear(&tried);
    for (chosen.kind = 0; chosen.kind < FAULT_KINDS; chosen.kind++) {
        chosen.nth = 0;
        size_t calls = self->faults & 1U << chosen.kind ? run_once(self, chosen) : 0;
        while (++chosen.nth <= calls) {
            if (!(self->faults & FRESH) && !is_chosen(chosen))
                continue;
            for (int lasting = 0; lasting < 1 + (is_exhaustive || !(self->faults & FRESH));
                 lasting++) {
                chosen.lasting = lasting;
                judge(self, chosen, results);
            }
        }
    }
    now.running = false;
    assert_int_equal(complaints + now.complaints, 0);
    assert_true(errors > before || (!is_exhaustive && self->faults & SHARES_CODE));
}

/* A crash or an assertion leaves a scenario half way. */
static int recover(void **state)
{
    faults_stop();
    faults_spare(false);
    stdout = real_output;
    stderr = real_errors;
    if (now.running)
        name_the_fault();
    return 0;
}

static void print_counts(size_t scenarios)
{
    size_t total = 0;
    for (fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        printf("%-12s%8zu\n", KINDS[kind].name, injected[kind]);
        total += injected[kind];
    }
    printf("%zu faults in %zu scenarios: %zu gave a clean error, and the others no change.\n",
           total, scenarios, errors);
}

static size_t add_tests(struct CMUnitTest *tests, size_t count, const char *pattern, unsigned fresh)
{
    static const scenario *const LISTS[] = {
#ifndef __SANITIZE_THREAD__ /* These have one thread. */
        ALLOCATOR_SCENARIOS, COMMAND_SCENARIOS,
#endif
        FRESH_SCENARIOS, WORK_SCENARIOS, BACKEND_SCENARIOS};
    for (size_t i = 0; i < UL_COUNT_OF(LISTS); i++)
        for (const scenario *each = LISTS[i]; each->name; each++)
            if (strstr(each->name, pattern) && (each->faults & FRESH) == fresh)
                tests[count++] =
                    (struct CMUnitTest){each->name, fail_each_call, NULL, recover, (void *)each};
    return count;
}

/* ThreadSanitizer would otherwise sleep for a second at the end of each child. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
UL_API const char *__tsan_default_options(void)
{
    return "atexit_sleep_ms=0";
}

/* The command's main() is linked in too. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __wrap_main(int argc, char **argv)
{
    is_exhaustive = argc > 1 && !strcmp(argv[1], "all");
    const char *pattern = argc > 1 + is_exhaustive ? argv[1 + is_exhaustive] : "";
    struct CMUnitTest tests[MOST_SCENARIOS];
    size_t count = add_tests(tests, 0, pattern, FRESH);
    count = add_tests(tests, count, pattern, 0);
    char folder[] = BUILD_FOLDER "/faults-XXXXXX";
    if (!count || !mkdtemp(folder) || chdir(folder))
        return 2;
    real_output = stdout;
    real_errors = stderr;
    setenv("ULLAGE_BACKENDS", "cuda,xpu,opencl", true);
    unsetenv("CUDA_VISIBLE_DEVICES");
    int failures = _cmocka_run_group_tests("faults", tests, count, NULL, NULL);
    remove_folder(folder);
    ul_map_clear(&tried);
    if (!failures)
        print_counts(count);
    return failures;
}
