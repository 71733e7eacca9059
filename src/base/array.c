#include "base/array.h"

void *ul_array_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    size_t grown = ul_max(ul_max(needed, *capacity + *capacity / 2), 8);
    void *moved = grown <= SIZE_MAX / item_size ? realloc(items, grown * item_size) : NULL;
    if (!moved) {
        (void)ul_fail_host_memory();
        return items;
    }
    *capacity = grown;
    return moved;
}
