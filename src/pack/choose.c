/* One node of the search: what can be inferred, and what to try next. */
#include <string.h>

#include "pack/search.h"

#define NOWHERE ((uint64_t)1 << 63)
#define FADING 1.002 /* How much more a dead end weighs than the one before. */
#define HEAVY 0x1p300

static void blame(ul_search *search, size_t crest)
{
    search->blame[crest] += search->bump;
    if ((search->bump *= FADING) < HEAVY)
        return;
    search->bump /= HEAVY;
    for (size_t i = 0; i < search->puzzle->crests; i++)
        search->blame[i] = search->blame[i] / HEAVY + 1 / HEAVY;
}

static bool lower_onto(ul_mover *waiter, const ul_mover *support)
{
    uint64_t top = ul_max(support->lowest + support->size, waiter->rest + 1);
    if (top >= waiter->lowest || !ul_movers_meet(waiter, support))
        return false;
    top = ul_piece_align(waiter->piece, top);
    bool lowered = top < waiter->lowest;
    waiter->lowest = ul_min(waiter->lowest, top);
    return lowered;
}

/* A waiting piece will rest on an unplaced one, which may be waiting too. */
static void find_lowest(ul_search *search, const ul_group *group)
{
    ul_mover **waiters = search->queue + search->puzzle->count;
    size_t count = 0;
    for (ul_mover **at = group->first; at < group->end; at++) {
        (*at)->lowest = (*at)->waiting ? NOWHERE : (*at)->rest;
        if ((*at)->waiting)
            waiters[count++] = *at;
    }
    for (size_t i = 0; i < count; i++)
        for (ul_mover **at = group->end; at-- > group->first;)
            lower_onto(waiters[i], *at);
    search->steps += 2 * count * (size_t)(group->end - group->first);
    for (bool lowered = true; lowered; search->steps += 2 * count * count) {
        lowered = false;
        for (size_t i = count; i-- > 0;)
            for (size_t j = count; j-- > 0;)
                lowered |= lower_onto(waiters[i], waiters[j]);
    }
}

/* By insertion, as little has changed since the last node. */
static void sort_highest_first(ul_search *search, const ul_group *group)
{
    for (ul_mover **next = group->first; next < group->end; next++) {
        ul_mover *mover = *next, **at = next;
        for (; at > group->first && at[-1]->lowest < mover->lowest; at--)
            *at = at[-1];
        *at = mover;
        search->steps += (size_t)(next - at);
    }
}

/* At each crest, the pieces that cannot lie below some address must all fit above it. */
static bool all_have_room(ul_search *search, const ul_group *group)
{
    ul_crest *crests = search->crests;
    for (size_t crest = group->hull.start; crest < group->hull.end; crest++)
        crests[crest] = (ul_crest){NOWHERE};
    for (ul_mover **at = group->first; at < group->end; at++) {
        const ul_mover mover = **at;
        if (mover.lowest + mover.size > mover.ceiling) {
            blame(search, mover.hull.start);
            return false;
        }
        search->steps += mover.hull.end - mover.hull.start;
        UL_EACH_CREST (mover.piece, crest) {
            ul_crest *here = &crests[crest];
            here->lowest = mover.lowest;
            here->load += mover.size;
            here->ceiling = ul_max(here->ceiling, mover.ceiling);
            if (mover.lowest + here->load > here->ceiling) {
                blame(search, crest);
                return false;
            }
        }
    }
    return true;
}

/* If nothing else can use the place that was ruled out, any packing would allow it there too. */
static bool waits_in_vain(const ul_search *search, const ul_mover *mover)
{
    UL_EACH_CREST (mover->piece, crest) {
        if (search->crests[crest].lowest < mover->rest + mover->size)
            return false;
    }
    return true;
}

/* The crest with the most dead ends for each of its candidates. */
static size_t hardest_crest(ul_search *search, const ul_group *group, ul_mover **candidates)
{
    for (ul_mover **at = candidates; at < group->end; at++) {
        search->steps += (*at)->hull.end - (*at)->hull.start;
        UL_EACH_CREST ((*at)->piece, crest) {
            search->crests[crest].candidates++;
        }
    }
    size_t hardest = 0;
    double most = 0;
    for (size_t crest = group->hull.start; crest < group->hull.end; crest++) {
        double count = (double)search->crests[crest].candidates;
        if (count > 0 && search->blame[crest] > most * count) {
            most = search->blame[crest] / count;
            hardest = crest;
        }
    }
    return hardest;
}

/* A piece appeals more for each end that touches a wall, and more again if it is level with it. */
static double appeal_beside(const ul_search *search, const ul_group *group, const ul_mover *mover,
                            size_t crest)
{
    if (crest < group->hull.start || crest >= group->hull.end)
        return search->snugness;
    uint64_t beside = search->crests[crest].lowest;
    return beside == mover->lowest                 ? 1
           : beside == mover->lowest + mover->size ? search->snugness * search->snugness
                                                   : search->snugness;
}

ul_mover **ul_search_choose(ul_search *search, const ul_group *group)
{
    search->steps += 100 + 24 * (size_t)(group->end - group->first) +
                     4 * (size_t)(group->hull.end - group->hull.start);
    find_lowest(search, group);
    sort_highest_first(search, group);
    if (!all_have_room(search, group))
        return NULL;
    for (ul_mover **at = group->first; at < group->end; at++)
        if ((*at)->waiting && waits_in_vain(search, *at)) {
            blame(search, (*at)->hull.start);
            return NULL;
        }

    ul_mover **candidates = group->end - 1, **best = candidates;
    while (candidates > group->first && candidates[-1]->lowest == candidates[0]->lowest)
        candidates--;
    size_t crest = hardest_crest(search, group, candidates);
    double most = 0;
    for (ul_mover **at = candidates; at < group->end; at++) {
        const ul_mover *mover = *at;
        if (crest < mover->hull.start || crest >= mover->hull.end)
            continue;
        double appeal = mover->appeal *
                        appeal_beside(search, group, mover, (size_t)mover->hull.start - 1) *
                        appeal_beside(search, group, mover, mover->hull.end);
        if (appeal > most) {
            most = appeal;
            best = at;
        }
    }
    return best;
}
