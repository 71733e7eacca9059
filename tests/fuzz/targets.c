/* Most targets run a command itself, so that an input goes on from its reader to the report. The
 * input's length picks among the command's options. */
#include "targets.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "alloc/settings.h"
#include "base/size.h"
#include "cli/cli.h"
#include "report/job_report.h"

#define MAX_WORDS 16
#define REQUIRE(condition) ((condition) ? (void)0 : abort())
#define ONE_OF(choices, size) ((choices)[(size) % UL_COUNT_OF(choices)])

int ullage_main(int argc, char **argv);

/* The path of a file in memory, which holds the data until the next call. */
static char *as_file(const void *data, size_t size)
{
    static char path[32];
    static int file = -1;
    if (file < 0) {
        file = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    REQUIRE(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == (ssize_t)size);
    return path;
}

static char *as_text(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    REQUIRE(text);
    return text;
}

/* `ullage COMMAND PATH OPTIONS LAST`. `options` has spaces between its words; `last` may be NULL.
 */
static void run(char *command, char *path, const char *options, char *last)
{
    char words[256], *rest;
    char *argv[MAX_WORDS] = {"ullage", command, path};
    int argc = 3;
    snprintf(words, sizeof words, "%s", options);
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        argv[argc++] = word;
    argv[argc] = last;
    optind = 0;
    int status = ullage_main(argc + (last != NULL), argv);
    REQUIRE(status == EXIT_FINE || status == EXIT_VERDICT_NO || status == EXIT_BAD_INPUT);
}

static void explain_with_page(char *path)
{
    ul_job job;
    if (ul_job_explain(&path, 1, &(ul_explain_options){UL_BUSIEST_DEVICE}, &job) == UL_OK)
        ul_job_save_html(&job, "/dev/null");
    ul_job_clear(&job);
}

static void messages(const uint8_t *data, size_t size)
{
    static const char *const OPTIONS[] = {"", "--json", "--capacity 1GiB --budget 64MiB"};
    run("explain", as_file(data, size), ONE_OF(OPTIONS, size), NULL);
}

static void history(const uint8_t *data, size_t size)
{
    static const char *const OPTIONS[] = {"", "--json --conf expandable_segments:True",
                                          "--capacity 64MiB", "--min-capacity"};
    char *path = as_file(data, size);
    switch (size % 7) {
    case 0:
    case 1:
        run("replay", path, ONE_OF(OPTIONS, size), NULL);
        break;
    case 2:
        run("diff", path, size % 2 ? "--json" : "", path);
        break;
    case 3:
        explain_with_page(path);
        break;
    default:
        messages(data, size);
    }
}

static void hlo(const uint8_t *data, size_t size)
{
    static const char *const OPTIONS[] = {"--time-limit 0", "--time-limit 0 --json --platform gpu",
                                          "--time-limit 0 --platform tpu --capacity 1MiB"};
    run("plan", as_file(data, size), ONE_OF(OPTIONS, size), NULL);
}

static void csv(const uint8_t *data, size_t size)
{
    static const char *const OPTIONS[] = {"--time-limit 0", "--time-limit 0.002 --json",
                                          "--time-limit 0 --output /dev/null",
                                          "--time-limit 0.002 --capacity 1KiB"};
    run("plan", as_file(data, size), ONE_OF(OPTIONS, size), NULL);
}

/* What is printed of settings must be read back as the same. */
static void allocator_settings(const char *text)
{
    ul_settings given = ul_settings_default(), again = given;
    if (ul_settings_apply(&given, text) != UL_OK)
        return;
    ul_settings_string printed = ul_settings_for_torch(&given);
    REQUIRE(ul_settings_apply(&again, printed.text) == UL_OK);
    REQUIRE(!strcmp(ul_settings_for_torch(&again).text, printed.text));
    REQUIRE(ul_settings_apply(&again, ul_settings_for_tight(&given).text) == UL_OK);
}

static void remat_policy(char *text)
{
    static const char MODEL[] = "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, "
                                "\"hidden_size\": 8, \"num_attention_heads\": 2, "
                                "\"intermediate_size\": 8, \"vocab_size\": 8}";
    run("plan", as_file(MODEL, strlen(MODEL)), "--remat-policy", text);
}

/* One line is an allocator's settings or a remat policy; more are a model's configuration. */
static void settings(const uint8_t *data, size_t size)
{
    static const char *const OPTIONS[] = {"", "--json --shards 4", "--capacity 1GiB --seq-len 64"};
    if (memchr(data, '\n', size)) {
        run("plan", as_file(data, size), ONE_OF(OPTIONS, size), NULL);
        return;
    }
    char *text = as_text(data, size);
    allocator_settings(text);
    if (!strncmp(text, "custom", strlen("custom")))
        remat_policy(text);
    free(text);
}

/* A size must be read back exactly from its digits, and to 1% from its rounded form. */
static void sizes(const uint8_t *data, size_t size)
{
    char *text = as_text(data, size), digits[24];
    uint64_t bytes, again;
    if (ul_size_parse(text, &bytes) == UL_OK) {
        snprintf(digits, sizeof digits, "%llu", (unsigned long long)bytes);
        REQUIRE(ul_size_parse(digits, &again) == UL_OK && again == bytes);
        REQUIRE(bytes > 7168 * UL_TIB ||
                (ul_size_parse(ul_size_text(bytes).text, &again) == UL_OK &&
                 ul_max(bytes, again) - ul_min(bytes, again) <= bytes / 100));
    }
    free(text);
}

fuzz_target *fuzz_target_named(const char *name)
{
    static const struct {
        const char *name;
        fuzz_target *run;
    } TARGETS[] = {{"pickle", history},    {"json", history}, {"trace", history},
                   {"hlo", hlo},           {"csv", csv},      {"settings", settings},
                   {"messages", messages}, {"sizes", sizes}};
    for (size_t i = 0; i < UL_COUNT_OF(TARGETS); i++)
        if (!strcmp(name, TARGETS[i].name))
            return TARGETS[i].run;
    return NULL;
}
