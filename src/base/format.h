/* printf() into new memory. glibc's asprintf() writes past its buffer when that cannot grow. */
#ifndef UL_BASE_FORMAT_H
#define UL_BASE_FORMAT_H

#include <stdarg.h>

#include "base/base.h"

/* For the caller to free. NULL if there is no memory. */
char *ul_format(const char *format, ...) UL_PRINTF(1, 2);
char *ul_format_va(const char *format, va_list arguments) UL_PRINTF(1, 0);

/* The path of `name` in `folder`, which is not empty. */
char *ul_format_path(const char *folder, const char *name);

#endif
