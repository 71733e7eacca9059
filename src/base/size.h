/* Byte counts as people write them. */
#ifndef UL_BASE_SIZE_H
#define UL_BASE_SIZE_H

#include "base/error.h"

/* Returned by value, so that `ul_size_text(n).text` can be a printf() argument. */
typedef struct ul_size_string {
    char text[24];
} ul_size_string;

/* "512 B", "1.50 GiB". */
ul_size_string ul_size_text(uint64_t bytes);

/* "10,962". */
typedef struct ul_count_string {
    char text[32];
} ul_count_string;

ul_count_string ul_count_text(uint64_t count);

/* Reads "4096", "80GiB", "80G", "512 MiB", "1.5gb" or a GPU's name. Every unit is a power of
 * 1024, as GPU memory is sold. */
ul_status ul_size_parse(const char *text, uint64_t *out);

/* Reads a decimal number such as "0.8", ".5" or "1e-2" whatever the locale. Returns the end of
 * it, or NULL if there is none. */
const char *ul_decimal_parse(const char *text, double *out);

#endif
