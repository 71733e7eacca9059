#include "command.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <yajl/yajl_parse.h>

#include "cli/cli.h"

#define MAX_WORDS 16

int ullage_main(int argc, char **argv);

typedef struct capture {
    FILE *usual;
    char *text;
    size_t length;
} capture;

static void begin_capture(capture *self, FILE **stream)
{
    self->usual = *stream;
    *stream = open_memstream(&self->text, &self->length);
    REQUIRE(*stream);
}

/* Whatever was in the input, nothing is printed that a terminal would obey. */
static void end_capture(capture *self, FILE **stream)
{
    fclose(*stream);
    *stream = self->usual;
    REQUIRE(strlen(self->text) == self->length && !strpbrk(self->text, "\a\b\r\033"));
}

char *fuzz_file(const void *data, size_t size)
{
    static char path[32];
    static int file = -1;
    if (file < 0) {
        file = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    REQUIRE(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == (ssize_t)size);
    return path;
}

static bool is_json(const capture *output)
{
    yajl_handle parser = yajl_alloc(NULL, NULL, NULL);
    bool valid = yajl_parse(parser, (uint8_t *)output->text, output->length) == yajl_status_ok &&
                 yajl_complete_parse(parser) == yajl_status_ok;
    yajl_free(parser);
    return valid;
}

bool fuzz_command(const char *line, const void *data, size_t size, char *text)
{
    char words[256], *rest, *path = fuzz_file(data, size), *argv[MAX_WORDS] = {"ullage"};
    int argc = 1;
    snprintf(words, sizeof words, "%s", line);
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        argv[argc++] = !strcmp(word, "FILE") ? path : !strcmp(word, "TEXT") ? text : word;

    capture output, errors;
    begin_capture(&output, &stdout);
    begin_capture(&errors, &stderr);
    optind = 0;
    int status = ullage_main(argc, argv);
    end_capture(&errors, &stderr);
    end_capture(&output, &stdout);
    bool answered = status == EXIT_FINE || status == EXIT_VERDICT_NO;
    if (answered)
        REQUIRE(output.length && (!strstr(line, "--json") || is_json(&output)));
    else
        REQUIRE(status == EXIT_BAD_INPUT && errors.length && !output.length);
    free(output.text);
    free(errors.text);
    return answered;
}
