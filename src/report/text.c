#include "report/text.h"

#include <inttypes.h>
#include <string.h>

#define COLUMNS 100

size_t ul_utf8_length(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    if (*bytes < 0x80)
        return 1;
    size_t length = *bytes >= 0xf0 ? 4 : *bytes >= 0xe0 ? 3 : 2;
    uint32_t point = *bytes & (0xffU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    static const uint32_t LEAST[] = {0, 0, 0x80, 0x800, 0x10000};
    bool valid = *bytes >= 0xc0 && point >= LEAST[length] && point <= 0x10ffff &&
                 (point < 0xd800 || point > 0xdfff);
    return valid ? length : 0;
}

void ul_put_inert(FILE *file, const char *text)
{
    for (size_t length; *text; text += length) {
        const unsigned char *bytes = (const unsigned char *)text;
        length = ul_utf8_length(text);
        if (length && *bytes >= ' ' && *bytes != 0x7f && (*bytes != 0xc2 || bytes[1] >= 0xa0)) {
            fwrite(text, 1, length, file);
        } else {
            fprintf(file, "\\x%02x", *bytes);
            length = 1;
        }
    }
}

void ul_put_wrapped(FILE *file, const char *text)
{
    for (size_t column = 0; *text; text += strspn(text, " ")) {
        size_t word = strcspn(text, " ");
        if (column) {
            bool fits = column + 1 + word <= COLUMNS;
            putc(fits ? ' ' : '\n', file);
            column = fits ? column + 1 : 0;
        }
        fwrite(text, 1, word, file);
        column += word;
        text += word;
    }
    putc('\n', file);
}

ul_count_string ul_count_text(uint64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    ul_count_string out = {""};
    char *at = out.text;
    for (int i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            *at++ = ',';
        *at++ = digits[i];
    }
    return out;
}
