/* What the subcommands share. */
#ifndef UL_CLI_CLI_H
#define UL_CLI_CLI_H

#include "base/progress.h"
#include "cli/command.h"

enum { EXIT_FINE, EXIT_VERDICT_NO, EXIT_BAD_INPUT };

extern const cli_command CLI_DEVICES, CLI_DIFF, CLI_DRY_RUN, CLI_EXPLAIN, CLI_PLAN, CLI_REPLAY;

ul_status cli_read_capacity(const char *text, uint64_t *out);
ul_status cli_read_budget(const char *text, uint64_t *out);
ul_status cli_read_device(const char *text, uint32_t *out);

const char *cli_how_to_record(void);

/* Prints "ullage: " and one line, made inert, to standard error. Returns EXIT_BAD_INPUT. */
int cli_complain(const char *format, ...) UL_PRINTF(1, 2);

/* NULL unless standard error is a terminal. It shows nothing for the first moments. */
ul_progress *cli_progress(void);
void cli_progress_clear(void);

#endif
