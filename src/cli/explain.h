/* What the kinds of input to `ullage explain` share. */
#ifndef UL_CLI_EXPLAIN_H
#define UL_CLI_EXPLAIN_H

#include "cli/cli.h"
#include "explain/explanation.h"

typedef struct cli_explain_request {
    char **paths;
    size_t count;
    ul_explain_options options;
    const char *html; /* A path, or NULL. */
    bool json, help;
} cli_explain_request;

/* Returns the exit status. */
int cli_explain_snapshot(const cli_explain_request *request, const char *path,
                         const ul_snapshot *snapshot);

#endif
