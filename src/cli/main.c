#include <errno.h>
#include <string.h>

#include "cli/cli.h"

const cli_command *const CLI_COMMANDS[] = {
    &CLI_EXPLAIN, &CLI_DIFF, &CLI_REPLAY, &CLI_DRY_RUN, &CLI_PLAN, &CLI_DEVICES, NULL,
};

const cli_command *cli_command_find(const char *name)
{
    const cli_command *const *at = CLI_COMMANDS;
    while (*at && strcmp(name, (*at)->name) != 0)
        at++;
    return *at;
}

static int run(const cli_command *command, int argc, char **argv)
{
    cli_arguments arguments;
    int result = EXIT_FINE;
    if (cli_parse(command, argc, argv, &arguments) != UL_OK)
        result = cli_misuse(&arguments);
    else if (arguments.help)
        cli_write_help(command, stdout);
    else
        result = command->run(&arguments);
    free(arguments.given.items);
    return result;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        cli_write_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    const cli_command *command = cli_command_find(argv[1]);
    if (command)
        return run(command, argc - 1, argv + 1);
    if (!strcmp(argv[1], "--version"))
        printf("ullage %s\n", ul_version());
    else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"))
        cli_write_overview(stdout);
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
