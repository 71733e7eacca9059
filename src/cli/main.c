#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/cli.h"
#include "ullage/status.h"

static const struct {
    const char *name, *purpose;
    int (*run)(int argc, char **argv);
} COMMANDS[] = {
    {"explain", "why a job ran out of memory, and what makes it fit", cli_explain},
    {"diff", "what changed between two runs, by source line and role", cli_diff},
    {"replay", "what a recorded job costs under a policy, setting or capacity", cli_replay},
    {"dry-run", "whether a CUDA PyTorch script fits on a GPU that is not here", cli_dry_run},
    {"plan", "what a compiled program or a model will need, and which remat policy fits", cli_plan},
    {"devices", "which devices are here, and how full they are", cli_devices},
};

static void print_help(FILE *file)
{
    fputs("usage: ullage COMMAND [OPTIONS]\n\nCommands:\n", file);
    for (size_t i = 0; i < UL_COUNT_OF(COMMANDS); i++)
        fprintf(file, "  %-10s%s\n", COMMANDS[i].name, COMMANDS[i].purpose);
    fputs("\n`ullage COMMAND --help` describes one, and `ullage --version` gives the version.\n"
          "Exit status: 0 fine, 1 the answer is no, 2 bad usage or input.\n",
          file);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_BAD_INPUT;
    }
    for (size_t i = 0; i < UL_COUNT_OF(COMMANDS); i++)
        if (!strcmp(argv[1], COMMANDS[i].name))
            return COMMANDS[i].run(argc - 1, argv + 1);
    if (!strcmp(argv[1], "--version"))
        printf("ullage %s\n", ul_version());
    else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"))
        print_help(stdout);
    else
        return cli_complain("'%s' is not a command; `ullage --help` lists them", argv[1]);
    return EXIT_FINE;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_complain("cannot write the output: %s", strerror(errno));
    return status;
}
