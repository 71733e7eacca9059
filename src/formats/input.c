#include "formats/input.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef UL_HAVE_ZLIB
#include <zlib.h>
#endif

#include "base/array.h"

#define CHUNK (128 * UL_KIB)
#define LONGEST_CHARACTER 4
/* Real snapshots expand 7 to 200 times, and a file made to exhaust memory about 1000. */
#define MAX_EXPANSION 500
#define ANY_EXPANSION_UP_TO (16 * UL_MIB)

typedef struct ul_source {
    int descriptor;
    uint64_t file_size, file_offset;
    ul_progress *progress;
    UL_ARRAY(uint8_t) buffer;
    bool gzipped;
    bool wide; /* UTF-16, whose undecoded bytes wait in `units`. */
    iconv_t decoder;
    UL_ARRAY(char) units;
#ifdef UL_HAVE_ZLIB
    z_stream inflater;
    bool between_members;
    uint8_t packed[CHUNK];
#endif
} ul_source;

/* *got is 0 only at the end. */
static ul_status read_file(ul_source *source, uint8_t *into, size_t room, size_t *got)
{
    ssize_t count;
    while ((count = read(source->descriptor, into, room)) < 0)
        if (errno != EINTR)
            return ul_fail(UL_ERR_IO, "cannot be read: %s", strerror(errno));
    *got = (size_t)count;
    source->file_offset += *got;
    if (source->progress)
        source->progress("reading", source->file_offset, source->file_size);
    return UL_OK;
}

#ifdef UL_HAVE_ZLIB
static ul_status start_gunzip(ul_source *source, const uint8_t *head, size_t size)
{
    memcpy(source->packed, head, size);
    source->inflater = (z_stream){.next_in = source->packed, .avail_in = (uInt)size};
    source->gzipped = inflateInit2(&source->inflater, 16 + MAX_WBITS) == Z_OK;
    return source->gzipped ? UL_OK : ul_fail_host_memory();
}

static ul_status gunzip(ul_source *source, uint8_t *into, size_t room, size_t *got)
{
    z_stream *inflater = &source->inflater;
    inflater->next_out = into;
    inflater->avail_out = (uInt)room;
    while (!(*got = room - inflater->avail_out)) {
        if (!inflater->avail_in) {
            size_t count;
            UL_TRY(read_file(source, source->packed, sizeof source->packed, &count));
            inflater->next_in = source->packed;
            inflater->avail_in = (uInt)count;
        }
        /* As gzip does, go on to another member, and ignore padding. */
        if (source->between_members && (!inflater->avail_in || *inflater->next_in != 0x1f))
            return UL_OK;
        if (!inflater->avail_in)
            return ul_fail(UL_ERR_FORMAT, "is truncated: its gzip data stops at byte %" PRIu64,
                           source->file_offset);
        int result = inflate(inflater, Z_NO_FLUSH);
        if ((source->between_members = result == Z_STREAM_END))
            inflateReset(inflater);
        else if (result != Z_OK)
            return ul_fail(UL_ERR_FORMAT, "is damaged: gzip says '%s' before byte %" PRIu64,
                           inflater->msg ? inflater->msg : zError(result),
                           source->file_offset - inflater->avail_in);
    }
    return UL_OK;
}
#else
static ul_status start_gunzip(ul_source *source, const uint8_t *head, size_t size)
{
    return ul_fail(UL_ERR_IO, "is gzipped, and this ullage was built without zlib: gunzip the "
                              "file, or install zlib1g-dev and build again");
}
#define gunzip read_file
#endif

static ul_status read_bytes(ul_source *source, uint8_t *into, size_t room, size_t *got)
{
    return (source->gzipped ? gunzip : read_file)(source, into, room, got);
}

static ul_status read_wide(ul_source *source, uint8_t *into, size_t room, size_t *got)
{
    for (size_t more = 1; more;) {
        char *from = source->units.items, *to = (char *)into;
        size_t left = room;
        size_t result = iconv(source->decoder, &from, &source->units.count, &to, &left);
        bool invalid = result == (size_t)-1 && errno == EILSEQ;
        memmove(source->units.items, from, source->units.count);
        if ((*got = room - left))
            return UL_OK;
        if (invalid)
            return ul_fail(UL_ERR_FORMAT, "begins as UTF-16, but does not go on so");
        UL_TRY(read_bytes(source, (uint8_t *)source->units.items + source->units.count,
                          source->units.capacity - source->units.count, &more));
        source->units.count += more;
    }
    return source->units.count ? ul_fail(UL_ERR_FORMAT, "is truncated within a UTF-16 character")
                               : UL_OK;
}

static ul_status check_size(const ul_input *input)
{
    const ul_source *source = input->source;
    if (ul_max(input->end_offset, source->file_size) > UL_INPUT_MAX_BYTES)
        return ul_fail(UL_ERR_FORMAT, "is larger than the limit of 64 GiB");
    uint64_t packed = source->file_offset;
#ifdef UL_HAVE_ZLIB
    packed -= source->inflater.avail_in;
#endif
    if (input->end_offset > ANY_EXPANSION_UP_TO && input->end_offset / MAX_EXPANSION > packed)
        return ul_fail(UL_ERR_FORMAT, "expands more than the limit of %d times: gunzip it first",
                       MAX_EXPANSION);
    return UL_OK;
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
        status = (source->wide ? read_wide : read_bytes)(source, source->buffer.items + held,
                                                         wanted - held, &got);
        input->end_offset += got;
    }
    input->at = source->buffer.items;
    input->end = input->at + held;
    return status == UL_OK ? check_size(input) : status;
}

ul_status ul_input_open(const char *path, ul_progress *progress, ul_input *out)
{
    *out = (ul_input){.source = calloc(1, sizeof(ul_source))};
    ul_source *source = out->source;
    if (!source)
        return ul_fail_host_memory();
    source->progress = progress;
    source->descriptor = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    struct stat about;
    if (source->descriptor < 0 || fstat(source->descriptor, &about) != 0)
        return ul_fail(UL_ERR_IO, "cannot be opened: %s", strerror(errno));
    source->file_size = S_ISREG(about.st_mode) ? (uint64_t)about.st_size : 0;

    UL_TRY(ul_input_fill(out, 2));
    if (ul_input_at_hand(out) < 2 || memcmp(out->at, "\x1f\x8b", 2) != 0)
        return UL_OK;
    UL_TRY(start_gunzip(source, out->at, ul_input_at_hand(out)));
    out->end = out->at;
    out->end_offset = 0;
    return UL_OK;
}

ul_status ul_input_as_text(ul_input *input)
{
    ul_source *source = input->source;
    UL_TRY(ul_input_fill(input, 3));
    size_t held = ul_input_at_hand(input);
    if (held >= 3 && !memcmp(input->at, "\xef\xbb\xbf", 3))
        input->at += 3;
    if (held < 2 ||
        (memcmp(input->at, "\xff\xfe", 2) != 0 && memcmp(input->at, "\xfe\xff", 2) != 0))
        return UL_OK;
    UL_TRY(UL_RESERVE(source->units, ul_max(held, CHUNK)));
    source->decoder = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)source->decoder == -1)
        return ul_fail(UL_ERR_IO, "is UTF-16, which this system cannot decode: save it as UTF-8");
    memcpy(source->units.items, input->at, source->units.count = held);
    source->wide = true;
    input->end = input->at;
    input->end_offset = 0;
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

ul_status ul_input_finish(ul_input *input)
{
    while (input->source->gzipped) {
        input->at = input->end;
        UL_TRY(ul_input_fill(input, 1));
        if (input->at == input->end)
            break;
    }
    return UL_OK;
}

void ul_input_close(ul_input *input)
{
    ul_source *source = input->source;
    if (!source)
        return;
#ifdef UL_HAVE_ZLIB
    if (source->gzipped)
        inflateEnd(&source->inflater);
#endif
    if (source->wide)
        iconv_close(source->decoder);
    free(source->units.items);
    if (source->descriptor >= 0)
        close(source->descriptor);
    free(source->buffer.items);
    free(source);
    *input = (ul_input){0};
}
