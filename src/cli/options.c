#include <getopt.h>
#include <string.h>

#include "base/size.h"
#include "cli/cli.h"
#include "explain/replay.h"
#include "ullage/backend.h"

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

ul_status cli_read_capacity(const char *text, uint64_t *out)
{
    UL_TRY(ul_size_parse(text, out));
    if (*out < UL_PAGE_SIZE || *out > UL_UNBOUNDED_CAPACITY)
        return ul_fail(UL_ERR_INVALID_ARGUMENT,
                       "'%s' is %s, but a capacity is from 2 MiB to 16 TiB; write it like 24GiB",
                       text, ul_size_text(*out).text);
    return UL_OK;
}
