/* What `ullage explain` prints for a snapshot. docs/explain.md lists the JSON's keys. */
#ifndef UL_REPORT_EXPLAIN_REPORT_H
#define UL_REPORT_EXPLAIN_REPORT_H

#include "explain/explanation.h"
#include "report/json.h"

/* `name` is that of the file, or of the job. */
void ul_explain_write_text(const ul_explanation *explanation, const char *name, FILE *file);
void ul_explain_write_json(const ul_explanation *explanation, const char *name, FILE *file);

/* The same keys, but for `schema`, into an object that the caller has opened. */
void ul_explain_write_keys(const ul_explanation *explanation, const char *name, ul_json *json);

#endif
