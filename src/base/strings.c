#include "base/strings.h"

#include <stdio.h>
#include <string.h>

bool ul_next_word(ul_slice *word)
{
    word->text += word->length;
    word->text += strspn(word->text, " ");
    word->length = strcspn(word->text, " ");
    return word->length;
}

void ul_append_va(char *text, size_t size, const char *format, va_list arguments)
{
    size_t used = strlen(text);
    vsnprintf(text + used, size - used, format, arguments);
}

void ul_append(char *text, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    ul_append_va(text, size, format, arguments);
    va_end(arguments);
}

void ul_append_item(char *list, size_t size, const char *format, ...)
{
    if (*list)
        ul_append(list, size, ", ");
    va_list arguments;
    va_start(arguments, format);
    ul_append_va(list, size, format, arguments);
    va_end(arguments);
}
