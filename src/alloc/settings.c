#include "alloc/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"

#define SPACE " \t\r\n"
#define PUNCTUATION ",:[]"
#define LEAST_MIB 20

/* Tokens are single punctuation marks, and the words between them. */
typedef struct scanner {
    const char *rest;
    char token[64]; /* Empty at the end. */
    char key[64];
} scanner;

static void advance(scanner *in)
{
    in->rest += strspn(in->rest, SPACE);
    size_t length = strcspn(in->rest, SPACE PUNCTUATION);
    length += !length && *in->rest;
    snprintf(in->token, sizeof in->token, "%.*s", (int)ul_min(length, 63), in->rest);
    in->rest += length;
}

static bool accept(scanner *in, const char *token)
{
    bool found = !strcmp(in->token, token);
    if (found)
        advance(in);
    return found;
}

static ul_status expected(const scanner *in, const char *what)
{
    if (!*in->token)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "setting %s: expected %s, but the string ends",
                       in->key, what);
    return ul_fail(UL_ERR_INVALID_ARGUMENT, "setting %s: expected %s, not '%s'", in->key, what,
                   in->token);
}

static bool is_number(const scanner *in, double *out)
{
    const char *end = ul_decimal_parse(in->token, out);
    return end && !*end;
}

static ul_status read_mib(scanner *in, uint64_t *bytes)
{
    double mib;
    if (!is_number(in, &mib) || mib < LEAST_MIB)
        return expected(in, "a number of MiB from 20 up");
    *bytes = (mib < 0x1p42 ? (uint64_t)mib : (uint64_t)1 << 42) * UL_MIB;
    advance(in);
    return UL_OK;
}

static ul_status read_fraction(scanner *in, bool ends_allowed, double *out)
{
    double value;
    if (!is_number(in, &value) || value > 1 || (!ends_allowed && (value == 0 || value == 1)))
        return expected(in, ends_allowed ? "a number from 0 to 1" : "a number above 0 and below 1");
    *out = value;
    advance(in);
    return UL_OK;
}

static ul_status read_bool(scanner *in, bool *out)
{
    bool value = accept(in, "True");
    if (!value && !accept(in, "False"))
        return expected(in, "True or False");
    *out = value;
    return UL_OK;
}

static ul_status read_power_of_two(scanner *in, bool zero_allowed, uint64_t *out)
{
    double value;
    bool whole = is_number(in, &value) && value < 0x1p40 && value == (double)(uint64_t)value;
    *out = whole ? (uint64_t)value : 0;
    if (!whole || (*out & (*out - 1)) || (!*out && !zero_allowed))
        return expected(in, "a power of two");
    advance(in);
    return UL_OK;
}

static void fill_slots(ul_settings *settings, size_t first, size_t end, uint64_t divisions)
{
    for (size_t slot = first; slot < end; slot++)
        settings->divisions[slot] = divisions;
}

/* A number, or a list like [256:1,512:2,>:4]. Slots between two keys stay at 0. */
static ul_status read_divisions(scanner *in, ul_settings *settings)
{
    uint64_t divisions;
    if (!accept(in, "[")) {
        UL_TRY(read_power_of_two(in, false, &divisions));
        fill_slots(settings, 0, UL_DIVISION_SLOTS, divisions);
        return UL_OK;
    }
    size_t slot = 0;
    for (bool first = true; !accept(in, "]"); accept(in, ",")) {
        uint64_t mib = 0;
        if (!accept(in, ">"))
            UL_TRY(read_power_of_two(in, false, &mib));
        if (!accept(in, ":"))
            return expected(in, "':'");
        UL_TRY(read_power_of_two(in, true, &divisions));
        if (mib) {
            slot = ul_min(ul_log2(mib), UL_DIVISION_SLOTS - 1);
            fill_slots(settings, first ? 0 : slot, slot + 1, divisions);
            first = false;
        } else {
            fill_slots(settings, slot + 1, UL_DIVISION_SLOTS, divisions);
        }
    }
    return UL_OK;
}

/* PyTorch's settings that decide nothing about where a device block goes. */
static bool is_irrelevant(const char *key)
{
    static const char *const KEYS[] = {
        "release_lock_on_cudamalloc",     "release_lock_on_hipmalloc",
        "pinned_use_cuda_host_register",  "pinned_use_hip_host_register",
        "pinned_num_register_threads",    "pinned_use_background_threads",
        "pinned_reserve_segment_size_mb", "graph_capture_record_stream_reuse",
    };
    for (size_t i = 0; i < UL_COUNT_OF(KEYS); i++)
        if (!strcmp(key, KEYS[i]))
            return true;
    return false;
}

static ul_status read_value(scanner *in, ul_settings *settings)
{
    if (!strcmp(in->key, "max_split_size_mb"))
        return read_mib(in, &settings->max_split_size);
    if (!strcmp(in->key, "max_non_split_rounding_mb"))
        return read_mib(in, &settings->max_non_split_rounding);
    if (!strcmp(in->key, "roundup_power2_divisions"))
        return read_divisions(in, settings);
    if (!strcmp(in->key, "garbage_collection_threshold"))
        return read_fraction(in, false, &settings->garbage_collection_threshold);
    if (!strcmp(in->key, "per_process_memory_fraction"))
        return read_fraction(in, true, &settings->memory_fraction);
    if (!strcmp(in->key, "expandable_segments"))
        return read_bool(in, &settings->expandable_segments);
    if (!strcmp(in->key, "tight_slack"))
        return read_fraction(in, true, &settings->tight_slack);
    if (!strcmp(in->key, "tight_virtual_memory"))
        return read_bool(in, &settings->tight_virtual_memory);
    if (!strcmp(in->key, "backend"))
        return accept(in, "native") ? UL_OK : expected(in, "native");
    if (!is_irrelevant(in->key))
        return ul_fail(UL_ERR_INVALID_ARGUMENT,
                       "unknown setting '%s': the settings are max_split_size_mb, "
                       "max_non_split_rounding_mb, roundup_power2_divisions, "
                       "garbage_collection_threshold, expandable_segments, "
                       "per_process_memory_fraction, tight_slack and tight_virtual_memory",
                       in->key);
    if (strspn(in->token, PUNCTUATION) || !*in->token)
        return expected(in, "a value");
    advance(in);
    return UL_OK;
}

ul_settings ul_settings_default(void)
{
    return (ul_settings){.max_split_size = UL_NO_MAX_SPLIT,
                         .max_non_split_rounding = LEAST_MIB * UL_MIB,
                         .memory_fraction = 1,
                         .tight_virtual_memory = true};
}

ul_status ul_settings_apply(ul_settings *settings, const char *text)
{
    settings->max_split_size = UL_NO_MAX_SPLIT;
    settings->garbage_collection_threshold = 0;
    fill_slots(settings, 0, UL_DIVISION_SLOTS, 0);

    scanner in = {.rest = text ? text : ""};
    for (advance(&in); *in.token;) {
        memcpy(in.key, in.token, sizeof in.key);
        advance(&in);
        if (!accept(&in, ":"))
            return ul_fail(UL_ERR_INVALID_ARGUMENT,
                           "setting '%s' is not KEY:VALUE, as in expandable_segments:True", in.key);
        UL_TRY(read_value(&in, settings));
        if (*in.token && !accept(&in, ","))
            return expected(&in, "',' after its value");
    }
    return UL_OK;
}

#define APPEND(string, ...)                                                                        \
    snprintf((string)->text + strlen((string)->text),                                              \
             sizeof(string)->text - strlen((string)->text), __VA_ARGS__)

static void append_key(ul_settings_string *out, const char *key)
{
    APPEND(out, "%s%s:", *out->text ? "," : "", key);
}

static void append_fraction(ul_settings_string *out, const char *key, double value)
{
    append_key(out, key);
    /* In whole numbers, because %g would follow the locale. */
    APPEND(out, "0.%09" PRIu64, ul_min((uint64_t)(value * 1e9 + 0.5), 999999999));
    for (char *last = out->text + strlen(out->text) - 1; *last == '0' && last[-1] != '.'; last--)
        *last = '\0';
}

static void append_divisions(ul_settings_string *out, const uint64_t *divisions)
{
    bool uniform = !memcmp(divisions, divisions + 1, (UL_DIVISION_SLOTS - 1) * sizeof *divisions);
    if (uniform && !divisions[0])
        return;
    append_key(out, "roundup_power2_divisions");
    if (uniform) {
        APPEND(out, "%" PRIu64, divisions[0]);
        return;
    }
    for (unsigned slot = 0; slot < UL_DIVISION_SLOTS; slot++)
        if (!slot || divisions[slot])
            APPEND(out, "%s%u:%" PRIu64, slot ? "," : "[", 1U << slot, divisions[slot]);
    APPEND(out, "]");
}

ul_settings_string ul_settings_for_torch(const ul_settings *settings)
{
    ul_settings_string out = {""};
    if (settings->expandable_segments)
        APPEND(&out, "expandable_segments:True");
    if (settings->max_split_size != UL_NO_MAX_SPLIT) {
        append_key(&out, "max_split_size_mb");
        APPEND(&out, "%" PRIu64, settings->max_split_size / UL_MIB);
    }
    if (settings->max_non_split_rounding != LEAST_MIB * UL_MIB) {
        append_key(&out, "max_non_split_rounding_mb");
        APPEND(&out, "%" PRIu64, settings->max_non_split_rounding / UL_MIB);
    }
    append_divisions(&out, settings->divisions);
    if (settings->garbage_collection_threshold > 0)
        append_fraction(&out, "garbage_collection_threshold",
                        settings->garbage_collection_threshold);
    if (settings->memory_fraction < 1)
        append_fraction(&out, "per_process_memory_fraction", settings->memory_fraction);
    return out;
}

ul_settings_string ul_settings_for_tight(const ul_settings *settings)
{
    ul_settings_string out = {""};
    if (!settings->tight_virtual_memory)
        APPEND(&out, "tight_virtual_memory:False");
    if (settings->tight_slack > 0)
        append_fraction(&out, "tight_slack", settings->tight_slack);
    return out;
}
