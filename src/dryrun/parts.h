/* The parts of ul_dry_run(), in order. */
#ifndef UL_DRYRUN_PARTS_H
#define UL_DRYRUN_PARTS_H

#include "dryrun/dry_run.h"
#include "launch/launch.h"

/* ---- folder.c ---- */

ul_path ul_dry_history_path(const ul_dry_result *result, const ul_dry_process *process);

/* Makes a scratch folder, with links to the glue and the libraries. */
ul_status ul_dry_make_folder(char **out);
void ul_dry_remove_folder(const char *folder);

/* ---- launch.c ---- */

/* Runs the command to its end. *status is as waitpid() gives it. */
ul_status ul_dry_launch(const ul_dry_options *options, const char *folder, char *const *command,
                        int *status);

/* Copies the end of the command's hidden output to standard error. */
void ul_dry_show_output(const char *folder);

/* ---- reports.c ----
 *
 * A process that starts to use a GPU makes the empty file PID.report in the folder. As it ends it
 * fills that in, and leaves its history in PID.pickle. Others write one only if they have remarks.
 *
 *     process ENDING STEPS ARE_PASSES WORLD_SIZE TORCH CUDA [POLICY]
 *     failure STEP PLACE
 *     device INDEX OUTSIDE GROWN_TO FAILED_REQUEST
 *     estimate INDEX BYTES LOW HIGH NAME
 *     stat INDEX VALUE KEY
 *     warning COUNT PLACE<tab>TEXT
 *     note TEXT
 *     refusal TEXT
 *     end */

/* Fails if a process refused. *unfinished says whether one ended without its report. */
ul_status ul_dry_read_reports(ul_dry_result *result, bool *unfinished);

/* ---- verdict.c ---- */

/* The result has a device. `failed` says whether the command did. */
void ul_dry_judge(ul_dry_result *result, bool failed);

#endif
