/* gzip, and zip archives. An archive is read from the front, so that it can come through a pipe. */
#include <inttypes.h>

#include "formats/source.h"

#define ZIP_MEMBER "PK\3\4"

#ifdef UL_HAVE_ZLIB
#include <zlib.h>

#define ZIP_DIRECTORY "PK\1\2"
#define ZIP_DESCRIPTOR "PK\7\10"
#define ZIP_HEADER 30
#define UNKNOWN_SIZE UINT32_MAX
enum { ZIP_ENCRYPTED = 1, ZIP_HAS_DESCRIPTOR = 8 };

typedef struct unpacker {
    ul_source source;
    z_stream inflater;
    bool ended; /* The member has. */

    /* Of a zip archive's member. */
    uint64_t left; /* If it is stored. */
    uint32_t checksum, stated_checksum;
    bool stored, has_descriptor;
    bool is_clutter; /* A folder, or what macOS adds. */
    bool is_torch_pickle;
} unpacker;

static ul_status need(ul_input *below, size_t count, const char *format)
{
    UL_TRY(ul_input_fill(below, count));
    if (ul_input_at_hand(below) < count)
        return ul_fail(UL_ERR_FORMAT, "is truncated: its %s data stops at byte %" PRIu64, format,
                       below->end_offset);
    return UL_OK;
}

static ul_status inflate_some(unpacker *self, const char *format, uint8_t *into, size_t room,
                              size_t *got)
{
    ul_input *below = &self->source.below;
    z_stream *inflater = &self->inflater;
    UL_TRY(need(below, 1, format));
    inflater->next_in = (Bytef *)below->at;
    inflater->avail_in = (uInt)ul_input_at_hand(below);
    inflater->next_out = into;
    inflater->avail_out = (uInt)room;
    int result = inflate(inflater, Z_NO_FLUSH);
    below->at = inflater->next_in;
    *got = room - inflater->avail_out;
    if ((self->ended = result == Z_STREAM_END))
        inflateReset(inflater);
    else if (result != Z_OK)
        return ul_fail(UL_ERR_FORMAT, "is damaged: %s says '%s' before byte %" PRIu64, format,
                       inflater->msg ? inflater->msg : zError(result), ul_input_offset(below));
    return UL_OK;
}

static void close_unpacker(ul_source *source)
{
    inflateEnd(&((unpacker *)source)->inflater);
}

static ul_status stack_unpacker(ul_input *input, ul_source layer, int window_bits)
{
    layer.close = close_unpacker;
    layer.has_checksum = true;
    UL_TRY(ul_input_stack(input, layer, sizeof(unpacker)));
    unpacker *self = (unpacker *)input->source;
    return inflateInit2(&self->inflater, window_bits) == Z_OK ? UL_OK : ul_fail_host_memory();
}

/* ---- gzip ---- */

static ul_status read_gzip(ul_source *source, uint8_t *into, size_t room, size_t *got)
{
    unpacker *self = (unpacker *)source;
    for (*got = 0; !*got;) {
        /* As gzip does, go on to another member, and ignore padding. */
        UL_TRY(ul_input_fill(&source->below, 1));
        if (self->ended && !ul_input_begins(&source->below, "\x1f"))
            break;
        UL_TRY(inflate_some(self, "gzip", into, room, got));
    }
    return UL_OK;
}

static ul_status open_gzip(ul_input *input)
{
    return stack_unpacker(input, (ul_source){read_gzip}, 16 + MAX_WBITS);
}

/* ---- zip ---- */

static uint32_t number_at(const uint8_t *bytes, size_t size)
{
    uint32_t number = 0;
    while (size--)
        number = number << 8 | bytes[size];
    return number;
}

static bool ends_with(const uint8_t *name, size_t length, const char *end)
{
    return length >= strlen(end) && !memcmp(name + length - strlen(end), end, strlen(end));
}

static ul_status begin_member(unpacker *self)
{
    ul_input *below = &self->source.below;
    UL_TRY(need(below, ZIP_HEADER, "zip"));
    size_t length = number_at(below->at + 26, 2);
    size_t size = ZIP_HEADER + length + number_at(below->at + 28, 2);
    UL_TRY(need(below, size, "zip"));
    const uint8_t *header = below->at, *name = header + ZIP_HEADER;
    below->at += size;
    uint32_t flags = number_at(header + 6, 2), method = number_at(header + 8, 2);
    if (flags & ZIP_ENCRYPTED || (method && method != Z_DEFLATED))
        return ul_fail(UL_ERR_FORMAT, "is a zip archive with a password, or packed other than by "
                                      "deflate: unpack it first");
    self->stored = !method;
    self->has_descriptor = flags & ZIP_HAS_DESCRIPTOR;
    self->is_clutter = !length || ends_with(name, length, "/") ||
                       ends_with(name, length, ".DS_Store") || memmem(name, length, "__MACOSX/", 9);
    self->is_torch_pickle = ends_with(name, length, "/data.pkl");
    self->stated_checksum = number_at(header + 14, 4);
    self->checksum = 0;
    self->left = number_at(header + 18, 4);
    /* torch.save() gives the size only afterwards, but a pickle shows its own end. */
    if (self->left == UNKNOWN_SIZE || (!self->left && self->has_descriptor && !self->is_clutter))
        self->left = UINT64_MAX;
    self->ended = false;
    return UL_OK;
}

static ul_status copy_some(unpacker *self, uint8_t *into, size_t room, size_t *got)
{
    ul_input *below = &self->source.below;
    UL_TRY(self->left > UNKNOWN_SIZE ? ul_input_fill(below, 1) : need(below, 1, "zip"));
    *got = ul_min(ul_min(room, self->left), ul_input_at_hand(below));
    memcpy(into, below->at, *got);
    below->at += *got;
    self->left -= *got;
    self->ended = !self->left || !*got;
    return UL_OK;
}

static ul_status end_member(unpacker *self)
{
    ul_input *below = &self->source.below;
    if (self->stored && self->left)
        return UL_OK;
    UL_TRY(need(below, 28, "zip")); /* The archive's directory is still to come. */
    if (self->has_descriptor) {
        below->at += ul_input_begins(below, ZIP_DESCRIPTOR) ? 4 : 0;
        self->stated_checksum = number_at(below->at, 4);
        below->at += 12;
        if (!ul_input_begins(below, ZIP_MEMBER) && !ul_input_begins(below, ZIP_DIRECTORY))
            below->at += 8; /* Its two sizes were wide. */
    }
    if (self->checksum != self->stated_checksum)
        return ul_fail(UL_ERR_FORMAT, "is damaged: the checksum in the zip archive is wrong");
    return UL_OK;
}

static ul_status read_member(unpacker *self, uint8_t *into, size_t room, size_t *got)
{
    for (*got = 0; !*got && !self->ended;) {
        UL_TRY(self->stored ? copy_some(self, into, room, got)
                            : inflate_some(self, "zip", into, room, got));
        self->checksum = (uint32_t)crc32(self->checksum, into, (uInt)*got);
        if (self->ended)
            UL_TRY(end_member(self));
    }
    return UL_OK;
}

/* Begins the next member that is a file of the user's, if there is one. */
static ul_status find_file(unpacker *self, bool *found)
{
    uint8_t scrap[4096];
    while ((*found = ul_input_begins(&self->source.below, ZIP_MEMBER))) {
        UL_TRY(begin_member(self));
        if (!self->is_clutter)
            break;
        for (size_t got; !self->ended;)
            UL_TRY(read_member(self, scrap, sizeof scrap, &got));
    }
    return UL_OK;
}

static ul_status read_zip(ul_source *source, uint8_t *into, size_t room, size_t *got)
{
    unpacker *self = (unpacker *)source;
    UL_TRY(read_member(self, into, room, got));
    bool more = false;
    if (self->ended && !self->is_torch_pickle)
        UL_TRY(find_file(self, &more));
    return more ? ul_fail(UL_ERR_FORMAT, "is a zip archive of several files: unpack it first")
                : UL_OK;
}

static ul_status open_zip(ul_input *input)
{
    bool found;
    UL_TRY(stack_unpacker(input, (ul_source){read_zip}, -MAX_WBITS));
    UL_TRY(find_file((unpacker *)input->source, &found));
    return found ? UL_OK : ul_fail(UL_ERR_FORMAT, "is a zip archive with no file in it");
}
#else
static ul_status open_gzip(ul_input *input)
{
    return ul_fail(UL_ERR_IO, "is gzipped, and this ullage was built without zlib: gunzip the "
                              "file, or install zlib1g-dev and build again");
}

static ul_status open_zip(ul_input *input)
{
    return ul_fail(UL_ERR_IO, "is a zip archive, and this ullage was built without zlib: unpack "
                              "it, or install zlib1g-dev and build again");
}
#endif

ul_status ul_input_unpack(ul_input *input)
{
    UL_TRY(ul_input_fill(input, 4));
    if (ul_input_begins(input, ZIP_MEMBER)) {
        UL_TRY(open_zip(input));
        UL_TRY(ul_input_fill(input, 2));
    }
    return ul_input_begins(input, "\x1f\x8b") ? open_gzip(input) : UL_OK;
}
