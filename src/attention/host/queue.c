#include "attention/host/queue.h"

#include <string.h>

void ul_queue_open(ul_queue *queue, const ul_tiling *tiling, ul_seat *seats)
{
    *queue = (ul_queue){.tiling = tiling, .seats = seats};
    memset(seats, 0, tiling->threads * sizeof *seats);
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->has_progressed, NULL);
}

void ul_queue_close(ul_queue *queue)
{
    pthread_cond_destroy(&queue->has_progressed);
    pthread_mutex_destroy(&queue->lock);
}

/* The seat whose unit `member` should work on. It has no blocks only if no seat has. */
static ul_seat *choose_owner(ul_queue *queue, unsigned member)
{
    ul_seat *owner = &queue->seats[member];
    if (!owner->untaken && queue->next_unit < queue->tiling->units) {
        owner->opened = ul_tiling_unit(queue->tiling, queue->next_unit++);
        owner->untaken = owner->opened.blocks;
    }
    if (owner->untaken)
        return owner;
    for (unsigned i = 0; i < queue->tiling->threads; i++)
        if (queue->seats[i].untaken > owner->untaken)
            owner = &queue->seats[i];
    return owner;
}

/* A block that has passed its own keys holds up nobody at any key. */
static int64_t progress_at(const ul_block *block, int64_t key)
{
    return key < block->keys.end ? key : INT64_MAX;
}

bool ul_queue_take(ul_queue *queue, unsigned member, ul_block *out)
{
    const ul_tiling *tiling = queue->tiling;
    pthread_mutex_lock(&queue->lock);
    ul_seat *owner = choose_owner(queue, member), *own = &queue->seats[member];
    bool found = owner->untaken > 0;
    if (found) {
        *out = ul_tiling_block(tiling, &owner->opened, --owner->untaken);
        out->member = member;
        /* Help comes only after the last unit is opened, so a seat's earlier units are finished. */
        out->slot = tiling->units < tiling->threads ? out->unit.index : owner - queue->seats;
        own->unit = out->unit.index;
        own->block = out->index;
        own->progress = progress_at(out, out->keys.begin);
    }
    pthread_mutex_unlock(&queue->lock);
    return found;
}

static bool is_held_up(const ul_queue *queue, const ul_block *block, int64_t end)
{
    for (unsigned i = 0; i < queue->tiling->threads; i++) {
        const ul_seat *other = &queue->seats[i];
        if (other->unit == block->unit.index && other->block > block->index &&
            other->progress < end)
            return true;
    }
    return false;
}

void ul_queue_await_turn(ul_queue *queue, const ul_block *block, int64_t end)
{
    if (ul_block_starts_unit(block))
        return;
    pthread_mutex_lock(&queue->lock);
    while (is_held_up(queue, block, end))
        pthread_cond_wait(&queue->has_progressed, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}

void ul_queue_end_turn(ul_queue *queue, const ul_block *block, int64_t end)
{
    if (ul_block_finishes_unit(block))
        return;
    pthread_mutex_lock(&queue->lock);
    queue->seats[block->member].progress = progress_at(block, end);
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->has_progressed);
}
