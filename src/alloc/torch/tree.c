#include "alloc/torch/tree.h"

static bool precedes(const ul_block *block, uint64_t size, uint64_t address)
{
    return block->size < size || (block->size == size && block->address < address);
}

/* A parent's is higher than its children's. */
static uint64_t priority(const ul_block *block)
{
    return ul_scramble(block->address);
}

static ul_block **toward(ul_block *node, const ul_block *block)
{
    return precedes(node, block->size, block->address) ? &node->right : &node->left;
}

void ul_tree_insert(ul_classes *tree, ul_block *block)
{
    unsigned index = ul_class_of(block->size);
    ul_classes_mark(tree, index);
    ul_block **link = &tree->heads[index];
    while (*link && priority(*link) > priority(block))
        link = toward(*link, block);

    /* What hung here is parted into the block's two subtrees. */
    ul_block *node = *link, **lesser = &block->left, **greater = &block->right;
    *link = block;
    while (node) {
        if (precedes(node, block->size, block->address)) {
            *lesser = node;
            lesser = &node->right;
            node = node->right;
        } else {
            *greater = node;
            greater = &node->left;
            node = node->left;
        }
    }
    *lesser = *greater = NULL;
}

void ul_tree_remove(ul_classes *tree, ul_block *block)
{
    unsigned index = ul_class_of(block->size);
    ul_block **link = &tree->heads[index];
    while (*link != block)
        link = toward(*link, block);

    ul_block *lesser = block->left, *greater = block->right;
    while (lesser && greater) {
        if (priority(lesser) > priority(greater)) {
            *link = lesser;
            link = &lesser->right;
            lesser = lesser->right;
        } else {
            *link = greater;
            link = &greater->left;
            greater = greater->left;
        }
    }
    *link = lesser ? lesser : greater;
    if (!tree->heads[index])
        ul_classes_unmark(tree, index);
}

/* The nearest node to (size, address) on one side of it. */
UL_INLINE ul_block *nearest(ul_block *node, uint64_t size, uint64_t address, bool before)
{
    ul_block *found = NULL;
    while (node) {
        bool is_before = precedes(node, size, address);
        if (is_before == before)
            found = node;
        node = is_before ? node->right : node->left;
    }
    return found;
}

ul_block *ul_tree_at_least(const ul_classes *tree, uint64_t size, uint64_t address)
{
    unsigned index = ul_class_of(size);
    ul_block *found = nearest(tree->heads[index], size, address, false);
    if (found || (index = ul_classes_above(tree, index)) == UL_NO_CLASS)
        return found;
    return nearest(tree->heads[index], 0, 0, false);
}

ul_block *ul_tree_below(const ul_classes *tree, uint64_t size, uint64_t address)
{
    unsigned index = ul_class_of(size);
    ul_block *found = nearest(tree->heads[index], size, address, true);
    if (found || (index = ul_classes_below(tree, index)) == UL_NO_CLASS)
        return found;
    return nearest(tree->heads[index], size, address, true);
}
