#include "formats/oom_wordings.h"

#define MAX_DIGITS 24
/* PyTorch prints 2^64 bytes for "no limit", and for a process whose use the driver withholds. */
#define UNUSABLE ((uint64_t)1 << 60)

__extension__ typedef unsigned __int128 wide;

typedef struct decimal {
    wide digits, scale; /* The number is their quotient. */
} decimal;

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* In a size, a comma before three digits parts thousands, and any other is a decimal point. */
static const char *read_decimal(const char *text, bool is_size, decimal *out)
{
    *out = (decimal){0, 1};
    bool after_point = false;
    size_t count = 0;
    for (; is_digit(*text); text++) {
        if (++count > MAX_DIGITS)
            return NULL;
        out->digits = out->digits * 10 + (unsigned)(*text - '0');
        out->scale *= after_point ? 10 : 1;
        if (is_size && !after_point && (text[1] == '.' || text[1] == ',') && is_digit(text[2])) {
            text++;
            after_point = *text == '.' || strspn(text + 1, "0123456789") != 3;
        }
    }
    return count ? text : NULL;
}

/* Every unit is a power of 1024, also when it is spelt MB or G. */
static const char *read_unit(const char *text, unsigned *shift)
{
    static const char LETTERS[] = "bkmgtpe";
    const char *letter = *text ? strchr(LETTERS, *text) : NULL;
    if (!letter)
        return NULL;
    *shift = 10 * (unsigned)(letter - LETTERS);
    if (!*shift)
        return text + (!strncmp(text, "bytes", 5) ? 5 : 1);
    return text + (!strncmp(text + 1, "ib", 2) ? 3 : text[1] == 'b' ? 2 : 1);
}

static const char *read_figure(const char *text, char sign, ul_figure *out)
{
    decimal number;
    unsigned shift = 0;
    const char *end = read_decimal(text, sign == '$' || sign == '*', &number);
    *out = (ul_figure){.has_place = true, .has_unit = sign == '$'};
    if (!end)
        return sign == '?' ? text : NULL;
    const char *after_unit = sign == '$' || sign == '*' ? read_unit(end, &shift) : NULL;
    if (sign == '$' && !after_unit)
        return NULL;
    out->known = number.digits / number.scale < UNUSABLE >> shift && !(number.digits >> 64 >> 2);
    if (out->known) {
        wide unit = (wide)1 << shift, twice = 2 * number.scale;
        out->value = (uint64_t)((2 * number.digits * unit + number.scale) / twice);
        out->plus_minus = shift ? (uint64_t)((unit + twice - 1) / twice) : 0;
    }
    return after_unit ? after_unit : end;
}

static const char *match(const char *pattern, const char *text, ul_figure *out)
{
    ul_figure passed;
    for (; *pattern && text; pattern++) {
        if (strchr("$#?*", *pattern))
            text = read_figure(text, *pattern, *pattern == '*' ? &passed : out);
        else if (*text++ != *pattern)
            return NULL;
    }
    return text;
}

const char *ul_phrase_find(const char *pattern, const char *text, ul_figure *out)
{
    bool number_first = *pattern == '$';
    for (const char *at = text; *at; at++) {
        if (number_first ? !is_digit(*at) : *at != *pattern)
            continue;
        ul_figure figure = {0};
        const char *end = match(pattern, at, &figure);
        if (end) {
            *out = figure;
            return end;
        }
        if (number_first) /* Its last digits are no number of their own. */
            at += strspn(at + 1, "0123456789.,");
    }
    return NULL;
}

ul_status ul_wording_read(const ul_wording *wording, const char *text, const char *start,
                          ul_message *message)
{
    message->framework = wording->framework;
    message->backend = wording->backend;
    message->kind = wording->kind;
    for (const ul_phrase *phrase = wording->phrases; phrase && phrase->pattern; phrase++)
        if (!message->figures[phrase->figure].has_place)
            ul_phrase_find(phrase->pattern, start, &message->figures[phrase->figure]);
    return wording->finish ? wording->finish(message, text, start) : UL_OK;
}
