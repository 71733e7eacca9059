#include "pack/sort.h"

#include <stdlib.h>

static void sort_by_byte(const ul_keyed *from, ul_keyed *to, size_t count, unsigned shift)
{
    size_t next[257] = {0};
    for (size_t i = 0; i < count; i++)
        next[(from[i].key >> shift & 255) + 1]++;
    for (size_t digit = 0; digit < 256; digit++)
        next[digit + 1] += next[digit];
    for (size_t i = 0; i < count; i++)
        to[next[from[i].key >> shift & 255]++] = from[i];
}

ul_status ul_sort_keyed(ul_keyed *entries, size_t count)
{
    uint64_t differing = 0;
    for (size_t i = 1; i < count; i++)
        differing |= entries[i].key ^ entries[0].key;
    if (!differing)
        return UL_OK;
    ul_keyed *spare = malloc(count * sizeof *spare), *sorted = entries;
    if (!spare)
        return ul_fail_host_memory();
    for (unsigned shift = 0; shift < 64; shift += 8) {
        if (!(differing >> shift & 255))
            continue;
        ul_keyed *other = sorted == entries ? spare : entries;
        sort_by_byte(sorted, other, count, shift);
        sorted = other;
    }
    if (sorted != entries)
        memcpy(entries, sorted, count * sizeof *entries);
    free(spare);
    return UL_OK;
}
