/* A stable sort in linear time. */
#ifndef UL_PACK_SORT_H
#define UL_PACK_SORT_H

#include <string.h>

#include "base/error.h"

typedef struct ul_keyed {
    uint64_t key;
    size_t index;
} ul_keyed;

/* Keeps the order of numbers that are not negative. */
static inline uint64_t ul_key_of(double number)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

/* Lowest key first. */
ul_status ul_sort_keyed(ul_keyed *entries, size_t count);

#endif
