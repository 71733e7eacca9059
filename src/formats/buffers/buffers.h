/* MiniMalloc's CSV: buffers with their lifetimes. docs/packing.md has the columns. */
#ifndef UL_FORMATS_BUFFERS_BUFFERS_H
#define UL_FORMATS_BUFFERS_BUFFERS_H

#include "formats/buffers/csv.h"
#include "ullage/plan.h"

typedef enum ul_column {
    UL_COLUMN_ID,
    UL_COLUMN_LOWER,
    UL_COLUMN_UPPER,
    UL_COLUMN_SIZE, /* These four are required. */
    UL_COLUMN_ALIGNMENT,
    UL_COLUMN_GAPS,
    UL_COLUMN_HINT,
    UL_COLUMN_OFFSET,
    UL_COLUMN_OTHER,
} ul_column;

/* The instants from `lower` up to, but not including, `upper`. */
typedef struct ul_interval {
    int64_t lower, upper;
} ul_interval;

typedef struct ul_buffer_row {
    uint64_t size, alignment, suggested_offset;
    size_t first_interval; /* Its life has at least one, which is empty if it is never live. */
} ul_buffer_row;

typedef struct ul_buffer_list {
    UL_ARRAY(ul_column) columns;
    UL_ARRAY(const char *) unread; /* The names of the other columns, among the cells. */
    ul_csv_cells cells;            /* One for each column: the header's, then each row's. */
    UL_ARRAY(ul_buffer_row) rows;
    UL_ARRAY(ul_interval) intervals;
    bool has_offsets, has_hints; /* In every row. */
} ul_buffer_list;

/* Whether one of the first lines is a header with two or more of the required columns. */
bool ul_buffers_recognise(const char *text, size_t length);

/* `input` is text. An error names the line, not the file. Clear the list even after a failure. */
ul_status ul_buffers_read(ul_input *input, ul_buffer_list *out);
void ul_buffers_clear(ul_buffer_list *list);

/* Interval i becomes tensor i + 1. Destroy the program even after a failure. */
ul_status ul_buffers_program(const ul_buffer_list *list, ul_program **out);

/* The same rows with the offsets of a plan of that program, whole or not at all. */
ul_status ul_buffers_write(const char *path, const ul_buffer_list *list, const ul_plan_info *plan);

#endif
