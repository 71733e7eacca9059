/* Writing a file that is whole or absent. */
#ifndef UL_BASE_FILE_H
#define UL_BASE_FILE_H

#include <stdio.h>

#include "base/error.h"

/* Need not check its writes. */
typedef ul_status ul_file_writer(const void *content, FILE *file);

/* On failure, a file that was there before is untouched. A link stays a link, and a pipe or a
 * device is written in place. */
ul_status ul_file_save(const char *path, ul_file_writer *writer, const void *content);

#endif
