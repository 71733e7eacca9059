/* What the subcommands share. */
#ifndef UL_CLI_CLI_H
#define UL_CLI_CLI_H

#include "base/error.h"
#include "base/progress.h"

enum { EXIT_FINE, EXIT_VERDICT_NO, EXIT_BAD_INPUT };

/* Each takes its own name as argv[0], and returns the exit status. */
int cli_devices(int argc, char **argv);
int cli_plan(int argc, char **argv);
int cli_diff(int argc, char **argv);
int cli_dry_run(int argc, char **argv);
int cli_explain(int argc, char **argv);
int cli_replay(int argc, char **argv);

/* The error for what getopt_long() has just returned, if that is '?' or ':'; else UL_OK. */
ul_status cli_check_option(int option, char **argv);

ul_status cli_read_capacity(const char *text, uint64_t *out);
ul_status cli_read_budget(const char *text, uint64_t *out);
ul_status cli_read_device(const char *text, uint32_t *out);

extern const char CLI_HOW_TO_RECORD[];

/* Prints "ullage: " and one line, made inert, to standard error. Returns EXIT_BAD_INPUT. */
int cli_complain(const char *format, ...) UL_PRINTF(1, 2);

/* NULL unless standard error is a terminal. It shows nothing for the first moments. */
ul_progress *cli_progress(void);
void cli_progress_clear(void);

#endif
