/* Files for scenarios. No fault strikes these functions. */
#ifndef TESTS_FAULTS_FILES_H
#define TESTS_FAULTS_FILES_H

#include <stdio.h>

#include "base/base.h"

typedef struct captured {
    bool may_fail;
    size_t length;
    char text[1 << 18], buffer[1024];
} captured;

/* A stream to stand for standard output or error. */
FILE *capture(captured *into, bool may_fail);

void write_file(const char *path, const char *text);
uint64_t hash_of_file(const char *path); /* 0 if there is none. */
size_t count_entries(const char *folder);
void remove_folder(const char *folder);

#endif
