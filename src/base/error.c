#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "ullage/backend.h"

static _Thread_local char message[2048];

static void set_message(const char *format, va_list arguments)
{
    char text[sizeof message];
    vsnprintf(text, sizeof text, format, arguments);
    memcpy(message, text, strlen(text) + 1);
}

void ul_set_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_message(format, arguments);
    va_end(arguments);
}

ul_status ul_backend_fail(ul_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_message(format, arguments);
    va_end(arguments);
    return status;
}

const char *ul_last_error(void)
{
    return message;
}

const char *ul_version(void)
{
    return UL_VERSION;
}
