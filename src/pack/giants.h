/* A few very large buffers decide whether a packing leaves holes, and are few enough to search. */
#ifndef UL_PACK_GIANTS_H
#define UL_PACK_GIANTS_H

#include "pack/pack.h"

#define UL_MAX_GIANTS 128

typedef struct ul_giants {
    size_t count;
    struct ul_giant {
        ul_buffer buffer;
        size_t index;    /* Among all the buffers. */
        uint64_t burden; /* The most that the other buffers hold during its life. */
    } items[UL_MAX_GIANTS];
    uint64_t load; /* Of all the buffers. */
} ul_giants;

ul_status ul_giants_find(const ul_buffer *buffers, size_t count, uint32_t period, ul_giants *out);

/* Puts them in an order in which first fit leaves the most room for the others on top. */
void ul_giants_arrange(ul_giants *giants, uint32_t period, uint64_t seed);

#endif
