/* Reading a command line by its command's table. */
#include "cli/command.h"

#include <assert.h>
#include <getopt.h>
#include <string.h>

#include "cli/cli.h"

#define MAX_SPELLINGS 128

typedef struct spellings {
    struct option all[MAX_SPELLINGS + 1];
    char names[MAX_SPELLINGS][32];
    size_t count;
} spellings;

static void add_spelling(spellings *self, const cli_option *option, size_t length)
{
    assert(self->count < MAX_SPELLINGS && length < sizeof *self->names);
    char *name = memcpy(self->names[self->count], option->name, length);
    self->all[self->count++] =
        (struct option){name, option->value ? required_argument : no_argument, NULL, option->key};
}

static void list_spellings(const cli_command *command, spellings *out)
{
    *out = (spellings){.all = {{"help", no_argument, NULL, 'h'}}, .count = 1};
    for (const cli_option *at = command->options; at->name; at++)
        for (size_t n = strlen(at->shortest ? at->shortest : at->name); n <= strlen(at->name); n++)
            add_spelling(out, at, n);
}

static const cli_option *option_with(const cli_command *command, int key)
{
    const cli_option *at = command->options;
    while (at->name && at->key != key)
        at++;
    return at->name ? at : NULL;
}

/* For the word that getopt_long() has just refused. */
static ul_status refuse(const cli_command *command, const char *word)
{
    if (optopt && strncmp(word, "--", 2) != 0)
        return ul_fail(UL_ERR_INVALID_ARGUMENT,
                       "'-%c' is not an option of %s: its options begin with --", optopt,
                       command->name);
    return ul_fail(UL_ERR_INVALID_ARGUMENT, "'%s' is not an option of %s", word, command->name);
}

ul_status cli_parse(const cli_command *command, int argc, char **argv, cli_arguments *out)
{
    *out = (cli_arguments){command};
    spellings known;
    list_spellings(command, &known);
    const char *letters = command->takes == CLI_TAKES_A_COMMAND ? "+:h" : ":h";
    for (int key; (key = getopt_long(argc, argv, letters, known.all, NULL)) != -1;) {
        if (key == ':')
            return ul_fail(UL_ERR_INVALID_ARGUMENT, "'%s' needs a value", argv[optind - 1]);
        if (key == '?')
            return refuse(command, argv[optind - 1]);
        out->help |= key == 'h';
        if (key != 'h')
            UL_TRY(
                UL_PUSH(out->given, (cli_given){option_with(command, key), optarg ? optarg : ""}));
    }
    out->operands = argv + optind;
    out->count = (size_t)(argc - optind);
    return UL_OK;
}

const char *cli_value(const cli_arguments *arguments, int key)
{
    for (size_t i = arguments->given.count; i--;)
        if (arguments->given.items[i].option->key == key)
            return arguments->given.items[i].value;
    return NULL;
}

ul_status cli_read_values(const cli_arguments *arguments, cli_value_reader *read, void *request)
{
    for (size_t i = 0; i < arguments->given.count; i++) {
        const cli_given *at = &arguments->given.items[i];
        if (at->option->value && read(request, at->option->key, at->value) != UL_OK)
            return ul_fail(UL_ERR_INVALID_ARGUMENT, "--%s: %s", at->option->name, ul_last_error());
    }
    return UL_OK;
}

int cli_misuse(const cli_arguments *arguments)
{
    return cli_complain("%s (see ullage %s --help)", ul_last_error(), arguments->command->name);
}
