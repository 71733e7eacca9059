#include "formats/input.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/source.h"

#define CHUNK (128 * UL_KIB)
#define LONGEST_CHARACTER 4
/* Real snapshots expand 7 to 200 times, and a file made to exhaust memory about 1000. */
#define MAX_EXPANSION 500
#define ANY_EXPANSION_UP_TO (16 * UL_MIB)

/* ---- Layers ---- */

ul_status ul_input_stack(ul_input *input, ul_source layer, size_t size)
{
    ul_source *source = calloc(1, size);
    if (!source)
        return ul_fail_host_memory();
    *source = layer;
    source->below = *input;
    *input = (ul_input){.source = source};
    return UL_OK;
}

static ul_status check_size(uint64_t size)
{
    return size > UL_INPUT_MAX_BYTES ? ul_fail(UL_ERR_FORMAT, "is larger than the limit of 64 GiB")
                                     : UL_OK;
}

static ul_status check_expansion(const ul_input *input)
{
    const ul_input *file = input;
    while (file->source->below.source)
        file = &file->source->below;
    if (input != file && input->end_offset > ANY_EXPANSION_UP_TO &&
        input->end_offset / MAX_EXPANSION > ul_input_offset(file))
        return ul_fail(UL_ERR_FORMAT, "expands more than the limit of %d times: unpack it first",
                       MAX_EXPANSION);
    return check_size(input->end_offset);
}

ul_status ul_input_fill(ul_input *input, uint64_t count)
{
    ul_source *source = input->source;
    size_t held = ul_input_at_hand(input);
    if (held >= count)
        return UL_OK;
    if (count > UL_INPUT_MAX_PIECE)
        return ul_fail(UL_ERR_FORMAT,
                       "has a value longer than the limit of 16 MiB at byte %" PRIu64,
                       ul_input_offset(input));
    if (held)
        memmove(source->buffer.items, input->at, held);
    size_t wanted = ul_max(count + LONGEST_CHARACTER, CHUNK);
    ul_status status = UL_RESERVE(source->buffer, wanted);
    for (size_t got = 1; status == UL_OK && held < count && got; held += got) {
        got = 0;
        status = source->read(source, source->buffer.items + held, wanted - held, &got);
        input->end_offset += got;
    }
    input->at = source->buffer.items;
    input->end = input->at + held;
    return status == UL_OK ? check_expansion(input) : status;
}

ul_status ul_input_finish(ul_input *input)
{
    bool has_checksum = false;
    for (const ul_source *source = input->source; source; source = source->below.source)
        has_checksum |= source->has_checksum;
    while (has_checksum) {
        input->at = input->end;
        UL_TRY(ul_input_fill(input, 1));
        if (input->at == input->end)
            break;
    }
    return UL_OK;
}

void ul_input_close(ul_input *input)
{
    for (ul_source *source = input->source, *below; source; source = below) {
        if (source->close)
            source->close(source);
        below = source->below.source;
        free(source->buffer.items);
        free(source);
    }
    *input = (ul_input){0};
}

/* ---- The file ---- */

typedef struct file_source {
    ul_source source;
    int descriptor;
    bool ended;
    uint64_t size, offset;
    ul_progress *progress;
} file_source;

static ul_status read_file(ul_source *source, uint8_t *into, size_t room, size_t *got)
{
    file_source *self = (file_source *)source;
    ssize_t count = 0;
    /* A terminal would wait for its end to be typed again. */
    while (!self->ended && (count = read(self->descriptor, into, room)) < 0)
        if (errno != EINTR)
            return ul_fail(UL_ERR_IO, "cannot be read: %s", strerror(errno));
    *got = (size_t)count;
    self->ended = !count;
    self->offset += *got;
    if (self->progress)
        self->progress("reading", self->offset, self->size);
    return UL_OK;
}

static void close_file(ul_source *source)
{
    const file_source *self = (file_source *)source;
    if (self->descriptor >= 0)
        close(self->descriptor);
}

ul_status ul_input_open(const char *path, ul_progress *progress, ul_input *out)
{
    *out = (ul_input){0};
    UL_TRY(ul_input_stack(out, (ul_source){read_file, close_file}, sizeof(file_source)));
    file_source *self = (file_source *)out->source;
    self->progress = progress;
    self->descriptor = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    struct stat about;
    if (self->descriptor < 0 || fstat(self->descriptor, &about) != 0)
        return ul_fail(UL_ERR_IO, "cannot be opened: %s", strerror(errno));
    self->size = S_ISREG(about.st_mode) ? (uint64_t)about.st_size : 0;
    UL_TRY(check_size(self->size));
    return ul_input_unpack(out);
}

/* ---- Text ---- */

typedef struct wide_source {
    ul_source source;
    iconv_t decoder;
} wide_source;

static ul_status read_wide(ul_source *source, uint8_t *into, size_t room, size_t *got)
{
    ul_input *below = &source->below;
    for (*got = 0; !*got;) {
        UL_TRY(ul_input_fill(below, LONGEST_CHARACTER));
        size_t held = ul_input_at_hand(below), left = room;
        if (!held)
            break;
        char *from = (char *)below->at, *to = (char *)into;
        iconv(((wide_source *)source)->decoder, &from, &held, &to, &left);
        if (from == (const char *)below->at)
            return ul_fail(UL_ERR_FORMAT, errno == EILSEQ
                                              ? "begins as UTF-16, but does not go on so"
                                              : "is truncated within a UTF-16 character");
        below->at = (const uint8_t *)from;
        *got = room - left;
    }
    return UL_OK;
}

static void close_wide(ul_source *source)
{
    iconv_close(((wide_source *)source)->decoder);
}

ul_status ul_input_as_text(ul_input *input)
{
    UL_TRY(ul_input_fill(input, 3));
    if (ul_input_begins(input, "\xef\xbb\xbf"))
        input->at += 3;
    if (!ul_input_begins(input, "\xff\xfe") && !ul_input_begins(input, "\xfe\xff"))
        return UL_OK;
    UL_TRY(ul_input_stack(input, (ul_source){read_wide}, sizeof(wide_source)));
    wide_source *self = (wide_source *)input->source;
    self->decoder = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)self->decoder == -1)
        return ul_fail(UL_ERR_IO, "is UTF-16, which this system cannot decode: save it as UTF-8");
    self->source.close = close_wide;
    return UL_OK;
}

ul_status ul_input_line(ul_input *input, const char **line, size_t *length)
{
    size_t end = 0, held = ul_input_at_hand(input);
    for (bool more = true; more;) {
        while (end < held && input->at[end] != '\n' && input->at[end] != '\r')
            end++;
        if (end + 1 < held)
            break;
        if (end >= UL_INPUT_MAX_PIECE - 1)
            return ul_fail(UL_ERR_FORMAT,
                           "has a line longer than the limit of 16 MiB at byte %" PRIu64,
                           ul_input_offset(input));
        UL_TRY(ul_input_fill(input, ul_min(2 * held + 2, UL_INPUT_MAX_PIECE)));
        more = ul_input_at_hand(input) > held;
        held = ul_input_at_hand(input);
    }
    *line = held ? (const char *)input->at : NULL;
    *length = end;
    if (end < held)
        input->at += end + 1 < held && !memcmp(input->at + end, "\r\n", 2) ? 2 : 1;
    input->at += end;
    return UL_OK;
}
