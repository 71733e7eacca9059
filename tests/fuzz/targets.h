/* What the fuzzers feed. A target aborts when it finds a fault. docs/testing.md has the rest. */
#ifndef TESTS_FUZZ_TARGETS_H
#define TESTS_FUZZ_TARGETS_H

#include <stddef.h>
#include <stdint.h>

typedef void fuzz_target(const uint8_t *data, size_t size);

/* NULL if there is none of that name. */
fuzz_target *fuzz_target_named(const char *name);

#endif
