/* A disk that fails. The C library's streams write by calls that no linker can wrap, so the
 * product gets streams that write through this file. */
#include "faults/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <unistd.h>

#include "faults/inject.h"
#include "support.h"

#define MOST_DESCRIPTORS 64

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__typeof__(fopen) __real_fopen;
__typeof__(fileno) __real_fileno;
__typeof__(open) __real_open;
__typeof__(read) __real_read;
__typeof__(write) __real_write;
__typeof__(rename) __real_rename;

typedef struct disk_file {
    FILE *real, *given;
} disk_file;

static disk_file files[MOST_DESCRIPTORS];

static bool fails_with(int error)
{
    bool due = faults_due(FAULT_FILE);
    errno = due ? error : errno;
    return due;
}

int __wrap_open(const char *path, int flags, mode_t mode)
{
    return fails_with(EIO) ? -1 : __real_open(path, flags, mode);
}

ssize_t __wrap_read(int descriptor, void *bytes, size_t size)
{
    return fails_with(EIO) ? -1 : __real_read(descriptor, bytes, size);
}

/* A write may be cut short, and each part may fail. */
ssize_t __wrap_write(int descriptor, const void *bytes, size_t size)
{
    return fails_with(ENOSPC) ? -1 : __real_write(descriptor, bytes, ul_min(size, 4000));
}

/* No test outlasts a power cut. */
int __wrap_fsync(int descriptor)
{
    return -fails_with(EIO);
}

int __wrap_rename(const char *from, const char *to)
{
    return fails_with(EIO) ? -1 : __real_rename(from, to);
}

static ssize_t write_to_disk(void *cookie, const char *bytes, size_t size)
{
    size_t written = fails_with(ENOSPC) ? size / 2 : size;
    return (ssize_t)fwrite(bytes, 1, written, ((disk_file *)cookie)->real);
}

static int close_on_disk(void *cookie)
{
    disk_file *file = cookie;
    file->given = NULL;
    return fclose(file->real) || fails_with(EIO) ? EOF : 0;
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
    if (fails_with(EIO))
        return NULL;
    FILE *real = __real_fopen(path, mode);
    if (!real || *mode == 'r' || !faults_present() || faults_present()->kind != FAULT_FILE)
        return real;
    assert_in_range(__real_fileno(real), 0, MOST_DESCRIPTORS - 1);
    disk_file *file = &files[__real_fileno(real)];
    cookie_io_functions_t calls = {.write = write_to_disk, .close = close_on_disk};
    *file = (disk_file){real, fopencookie(file, "w", calls)};
    return file->given;
}

int __wrap_fileno(FILE *stream)
{
    for (int i = 0; i < MOST_DESCRIPTORS; i++)
        if (files[i].given == stream)
            return i;
    return __real_fileno(stream);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static ssize_t write_to_text(void *cookie, const char *bytes, size_t size)
{
    captured *self = cookie;
    size_t written = self->may_fail && fails_with(ENOSPC) ? size / 2 : size;
    assert_true(self->length + written < sizeof self->text);
    memcpy(self->text + self->length, bytes, written);
    self->text[self->length += written] = '\0';
    return (ssize_t)written;
}

FILE *capture(captured *into, bool may_fail)
{
    into->may_fail = may_fail;
    into->text[into->length = 0] = '\0';
    FILE *stream = fopencookie(into, "w", (cookie_io_functions_t){.write = write_to_text});
    setvbuf(stream, into->buffer, _IOFBF, sizeof into->buffer);
    return stream;
}

void write_file(const char *path, const char *text)
{
    bool spared = faults_spare(true);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
    faults_spare(spared);
}

uint64_t hash_of_file(const char *path)
{
    bool spared = faults_spare(true);
    int descriptor = __real_open(path, O_RDONLY);
    uint64_t hash = descriptor >= 0, words[1024] = {0};
    for (ssize_t size; hash && (size = read(descriptor, words, sizeof words)) > 0;)
        for (size_t i = 0; i < UL_COUNT_OF(words); i++)
            hash = ul_scramble(hash + words[i] + (size_t)size) | 1;
    if (descriptor >= 0)
        close(descriptor);
    faults_spare(spared);
    return hash;
}

size_t count_entries(const char *folder)
{
    bool spared = faults_spare(true);
    size_t count = 0;
    DIR *listing = opendir(folder);
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    faults_spare(spared);
    return count - 2;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *where)
{
    return remove(path);
}

void remove_folder(const char *folder)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
