#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dryrun/parts.h"
#include "dryrun/protocol.h"

#define GPUS_IN_A_MACHINE 8
#define OUTPUT_SHOWN 4000

typedef struct environment {
    UL_ARRAY(char *) entries;
    bool failed;
} environment;

static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t child, caught;

static void set(environment *self, const char *format, ...) UL_PRINTF(2, 3);

static void set(environment *self, const char *format, ...)
{
    char *entry;
    va_list arguments;
    va_start(arguments, format);
    bool made = vasprintf(&entry, format, arguments) >= 0;
    va_end(arguments);
    if (made && UL_PUSH(self->entries, entry) == UL_OK)
        return;
    free(made ? entry : NULL);
    self->failed = true;
}

/* `first` puts the folder's entry before the list's own. */
static void add_to_list(environment *self, const char *name, ul_dry_path path, bool first)
{
    const char *list = getenv(name);
    if (list && *list)
        set(self, "%s=%s:%s", name, first ? path.text : list, first ? list : path.text);
    else
        set(self, "%s=%s", name, path.text);
}

/* This machine's own GPUs are nothing to the run, and nor is a dry run that it is part of. */
static bool is_inherited(const environment *self, size_t own_count, const char *entry)
{
    size_t length = strcspn(entry, "=") + 1;
    for (size_t i = 0; i < own_count; i++)
        if (!strncmp(entry, self->entries.items[i], length))
            return false;
    return strncmp(entry, "CUDA_VISIBLE_DEVICES=", length) != 0 &&
           strncmp(entry, UL_DRY_FOLDER, strlen(UL_DRY_FOLDER)) != 0;
}

/* As torchrun would. */
static void set_rank(environment *self, uint64_t gpus, uint64_t local)
{
    set(self, "RANK=0");
    set(self, "LOCAL_RANK=0");
    set(self, "GROUP_RANK=0");
    set(self, "WORLD_SIZE=%" PRIu64, gpus);
    set(self, "LOCAL_WORLD_SIZE=%" PRIu64, local);
    set(self, "MASTER_ADDR=127.0.0.1");
    set(self, "MASTER_PORT=29500");
}

static void fill(environment *self, const ul_dry_options *options, const char *folder)
{
    uint64_t local =
        options->one_process ? options->gpus : ul_min(options->gpus, GPUS_IN_A_MACHINE);
    set(self, UL_DRY_FOLDER "=%s", folder);
    set(self, UL_DRY_SITE "=%s/site", folder);
    set(self, UL_DRY_GPU "=%s", options->gpu->name);
    set(self, UL_DRY_CAPACITY "=%" PRIu64, options->capacity);
    set(self, UL_DRY_DEVICES "=%" PRIu64, ul_max(local, 1));
    if (options->steps == UL_DRY_ALL_STEPS)
        set(self, UL_DRY_STEPS "=all");
    else if (options->steps)
        set(self, UL_DRY_STEPS "=%" PRIu64, options->steps);
    if (options->stacks)
        set(self, UL_DRY_STACKS "=1");
    if (options->raises)
        set(self, UL_DRY_RAISE "=1");
    if (options->gpus && !options->one_process)
        set_rank(self, options->gpus, local);
    set(self, "TRITON_LIBCUDA_PATH=%s/lib", folder);
    add_to_list(self, "PYTHONPATH", ul_dry_path_in(folder, "site"), true);
    add_to_list(self, "LD_LIBRARY_PATH", ul_dry_path_in(folder, "lib"), true);
    add_to_list(self, "LD_PRELOAD", ul_dry_path_in(folder, "preload.so"), false);
    size_t own_count = self->entries.count;
    for (char **entry = environ; *entry; entry++)
        if (is_inherited(self, own_count, *entry))
            set(self, "%s", *entry);
    self->failed |= UL_PUSH(self->entries, NULL) != UL_OK;
}

/* What comes from the terminal has reached the command already. */
static void pass_on(int number, siginfo_t *info, void *context)
{
    caught = number;
    if (child && info->si_code != SI_KERNEL)
        kill(child, number);
}

static int spawn(ul_dry_output output, const char *folder, char *const *command, char **variables)
{
    ul_dry_path log = ul_dry_path_in(folder, "output");
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    if (output == UL_DRY_OUTPUT_HIDDEN)
        error = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.text,
                                                 O_WRONLY | O_CREAT | O_APPEND, S_IRUSR | S_IWUSR);
    if (!error && output != UL_DRY_OUTPUT_AS_IS)
        error = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    pid_t id = 0;
    if (!error)
        error = posix_spawnp(&id, command[0], &actions, NULL, command, variables);
    child = id;
    if (id && caught) /* Before the handler knew whom to tell. */
        kill(id, caught);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* This process outlives a signal, to remove the folder. One that was ignored stays so. */
static ul_status run(ul_dry_output output, const char *folder, char *const *command,
                     char **variables, int *status)
{
    struct sigaction handler = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigaction before[UL_COUNT_OF(SIGNALS)];
    for (size_t i = 0; i < UL_COUNT_OF(SIGNALS); i++)
        if (!sigaction(SIGNALS[i], NULL, &before[i]) && before[i].sa_handler != SIG_IGN)
            sigaction(SIGNALS[i], &handler, NULL);
    signal(SIGCHLD, SIG_DFL);
    int error = spawn(output, folder, command, variables);
    if (!error && waitpid(child, status, 0) < 0)
        error = errno;
    child = 0;
    for (size_t i = 0; i < UL_COUNT_OF(SIGNALS); i++)
        sigaction(SIGNALS[i], &before[i], NULL);
    if (caught)
        return ul_fail(UL_ERR_IO, "the dry run was interrupted, so there is no verdict");
    return error ? ul_fail(UL_ERR_IO, "cannot run '%s': %s", command[0], strerror(error)) : UL_OK;
}

ul_status ul_dry_launch(const ul_dry_options *options, const char *folder, char *const *command,
                        int *status)
{
    environment variables = {0};
    fill(&variables, options, folder);
    ul_status result = variables.failed
                           ? ul_fail_host_memory()
                           : run(options->output, folder, command, variables.entries.items, status);
    for (size_t i = 0; i < variables.entries.count; i++)
        free(variables.entries.items[i]);
    free(variables.entries.items);
    return result;
}

void ul_dry_show_output(const char *folder)
{
    FILE *file = fopen(ul_dry_path_in(folder, "output").text, "r");
    if (!file)
        return;
    char text[OUTPUT_SHOWN];
    fseek(file, -OUTPUT_SHOWN, SEEK_END); /* A shorter file stays at its start. */
    fwrite(text, 1, fread(text, 1, sizeof text, file), stderr);
    fclose(file);
}
