#include "base/format.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *ul_format_va(const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, arguments);
    char *text = length < 0 ? NULL : malloc((size_t)length + 1);
    if (text)
        vsnprintf(text, (size_t)length + 1, format, again);
    va_end(again);
    return text;
}

char *ul_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = ul_format_va(format, arguments);
    va_end(arguments);
    return text;
}

char *ul_format_path(const char *folder, const char *name)
{
    return ul_format("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}
