/* What `ullage replay` prints. docs/replay.md lists the JSON's keys. */
#ifndef UL_REPORT_REPLAY_REPORT_H
#define UL_REPORT_REPLAY_REPORT_H

#include <stdio.h>

#include "explain/replay.h"

typedef struct ul_replay_report {
    const char *path;
    const ul_timeline *timeline;
    const ul_replay_result *results; /* One for each policy that was replayed. */
    size_t count;
} ul_replay_report;

void ul_replay_write_text(const ul_replay_report *report, FILE *file);
void ul_replay_write_json(const ul_replay_report *report, FILE *file);

/* Tells `listener`, a sentence or two at a time, what the figures rest on and do not show. */
typedef struct ul_listener {
    void (*hear)(void *context, const char *note);
    void *context;
} ul_listener;

void ul_tell(ul_listener listener, const char *format, ...) UL_PRINTF(2, 3);

void ul_replay_notes(const ul_replay_report *report, ul_listener listener);

#endif
