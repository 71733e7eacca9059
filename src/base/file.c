#include "base/file.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/format.h"

typedef struct job {
    const char *path;
    ul_file_writer *writer;
    const void *content;
} job;

static ul_status cannot_write(const job *self)
{
    return ul_fail(UL_ERR_IO, "cannot write %s: %s", self->path, strerror(errno));
}

static ul_status write_and_close(const job *self, FILE *file, bool durable)
{
    ul_status status = self->writer(self->content, file);
    if (status == UL_OK && (fflush(file) || ferror(file) || (durable && fsync(fileno(file)))))
        status = cannot_write(self);
    if (fclose(file) && status == UL_OK)
        status = cannot_write(self);
    return status;
}

/* Writes beside `target`, then renames. `old` describes the file that is there, if any. */
static ul_status replace(const job *self, const char *target, const struct stat *old)
{
    static atomic_uint serial;
    char *temporary = ul_format("%s.%ld-%u.part", target, (long)getpid(), serial++);
    if (!temporary)
        return ul_fail_host_memory();
    FILE *file = fopen(temporary, "wxe");
    if (file && old)
        fchmod(fileno(file), old->st_mode & 0777);
    ul_status status = file ? write_and_close(self, file, true) : cannot_write(self);
    if (status == UL_OK && rename(temporary, target))
        status = cannot_write(self);
    if (file && status != UL_OK)
        unlink(temporary);
    free(temporary);
    return status;
}

ul_status ul_file_save(const char *path, ul_file_writer *writer, const void *content)
{
    job self = {path, writer, content};
    struct stat old;
    if (stat(path, &old) != 0)
        return replace(&self, path, NULL);
    if (!S_ISREG(old.st_mode)) {
        FILE *file = fopen(path, "we");
        return file ? write_and_close(&self, file, false) : cannot_write(&self);
    }
    char *target = realpath(path, NULL);
    ul_status status = target ? replace(&self, target, &old) : cannot_write(&self);
    free(target);
    return status;
}
