#include "alloc/limit.h"

#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "ullage/backend.h"

static ul_status check_kind(const char *kind)
{
    static const char *const KINDS[] = {"host", "cuda", "xpu", "opencl"};
    for (size_t i = 0; i < UL_COUNT_OF(KINDS); i++)
        if (!strcmp(kind, KINDS[i]))
            return UL_OK;
    return ul_fail(UL_ERR_INVALID_ARGUMENT, "'%s' is not host, cuda, xpu or opencl", kind);
}

static ul_status apply_entry(char *entry, const char *kind, uint64_t *limit)
{
    char *equals = strchr(entry, '='), *size = equals ? equals + 1 : entry;
    if (equals) {
        *equals = '\0';
        UL_TRY(check_kind(entry));
    }
    uint64_t bytes;
    UL_TRY(ul_size_parse(size, &bytes));
    if (bytes < UL_PAGE_SIZE)
        return ul_fail(UL_ERR_INVALID_ARGUMENT,
                       "'%s' is %s, but a limit is at least 2 MiB; write it like 24GiB", size,
                       ul_size_text(bytes).text);
    if (!equals || !strcmp(entry, kind))
        *limit = ul_min(*limit, bytes);
    return UL_OK;
}

ul_status ul_limit_apply(const char *text, const char *kind, uint64_t *limit)
{
    while (text && *text) {
        char entry[64];
        size_t length = strcspn(text, ",");
        if (length >= sizeof entry)
            return ul_fail(UL_ERR_INVALID_ARGUMENT, "'%.20s...' is too long for a size", text);
        snprintf(entry, sizeof entry, "%.*s", (int)length, text);
        UL_TRY(apply_entry(entry, kind, limit));
        text += length + (text[length] == ',');
    }
    return UL_OK;
}
