#include <getopt.h>
#include <string.h>

#include "cli/cli.h"

ul_status cli_check_option(int option, char **argv)
{
    if (option == ':')
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "'%s' needs a value", argv[optind - 1]);
    if (option != '?')
        return UL_OK;
    if (optopt && strncmp(argv[optind - 1], "--", 2) != 0)
        return ul_fail(UL_ERR_INVALID_ARGUMENT,
                       "'-%c' is not an option of %s: its options begin with --", optopt, argv[0]);
    return ul_fail(UL_ERR_INVALID_ARGUMENT, "'%s' is not an option of %s", argv[optind - 1],
                   argv[0]);
}
