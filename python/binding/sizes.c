/* Byte counts as text. */
#include "binding.h"

FUNCTION(size_parse)
{
    const char *text;
    uint64_t bytes;
    return PyArg_ParseTuple(arguments, "s", &text) && CALL(ul_size_parse(text, &bytes))
               ? PyLong_FromUnsignedLongLong(bytes)
               : NULL;
}

FUNCTION(size_text)
{
    unsigned long long bytes;
    return PyArg_ParseTuple(arguments, "K", &bytes) ? PyUnicode_FromString(ul_size_text(bytes).text)
                                                    : NULL;
}

PyMethodDef size_functions[] = {ENTRY(size_parse), ENTRY(size_text), {0}};
