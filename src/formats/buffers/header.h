/* Finding the header of a list of buffers, and what its columns are. */
#ifndef UL_FORMATS_BUFFERS_HEADER_H
#define UL_FORMATS_BUFFERS_HEADER_H

#include "formats/buffers/buffers.h"

/* Takes all up to the header's end, and sets the separator and the list's columns. *inclusive says
 * that an upper bound is itself a live instant. */
ul_status ul_buffers_read_header(ul_csv *csv, ul_buffer_list *list, bool *inclusive);

const char *ul_column_name(ul_column column);

#endif
