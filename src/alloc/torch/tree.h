/* Free blocks in PyTorch's order: by size, then by address. Each size class is a treap, so
 * a search rarely goes more than a few nodes deep. */
#ifndef UL_ALLOC_TORCH_TREE_H
#define UL_ALLOC_TORCH_TREE_H

#include "alloc/classes.h"

/* A block's size and address must not change while it is in the tree. */
void ul_tree_insert(ul_classes *tree, ul_block *block);
void ul_tree_remove(ul_classes *tree, ul_block *block);

/* The first block at or after (size, address), or the last one before it; NULL for none. */
ul_block *ul_tree_at_least(const ul_classes *tree, uint64_t size, uint64_t address);
ul_block *ul_tree_below(const ul_classes *tree, uint64_t size, uint64_t address);

static inline ul_block *ul_tree_next(const ul_classes *tree, const ul_block *block)
{
    return ul_tree_at_least(tree, block->size, block->address + 1);
}

#endif
