#include "alloc/tight/learner.h"

#include <sys/mman.h>

#define CREDIT_PER_REQUEST 4
#define WORTHWHILE_PERIODS 16 /* A layout that served fewer was not worth its moves. */
#define WORTHWHILE_REQUESTS 16384
#define STRIKES_FORGIVEN 2
#define PERIODS_COMPARED 4

/* Mapped rather than allocated, so that a heap with few requests touches little of it. */
bool ul_learner_start(ul_learner *learner)
{
    if (learner->notes)
        return true;
    void *notes =
        mmap(NULL, sizeof(ul_notes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    learner->notes = notes == MAP_FAILED ? NULL : notes;
    return learner->notes;
}

void ul_learner_clear(ul_learner *learner)
{
    if (learner->notes)
        munmap(learner->notes, sizeof(ul_notes));
}

void ul_learner_guess(ul_learner *learner, uint32_t period)
{
    if (!period || period > UL_MAX_PERIOD)
        return;
    uint64_t earned = (uint64_t)(learner->clock - learner->credited_at) * CREDIT_PER_REQUEST;
    learner->credit = (uint32_t)ul_min(learner->credit + earned, UL_LOG_SIZE);
    learner->credited_at = learner->clock;

    /* The repetition may have begun while another guess still held. */
    uint32_t run = 1;
    for (; run < period && learner->credit; run++, learner->credit--) {
        uint32_t time = learner->clock - 1 - run;
        if (ul_learner_at(learner, time)->key != ul_learner_at(learner, time - period)->key)
            break;
    }
    learner->period = period;
    learner->run = run;
    learner->wait =
        (uint32_t)ul_max(period - 1, period <= learner->distrusted ? learner->patience : 0);
}

uint32_t ul_learner_predict(const ul_learner *learner, ul_request *step)
{
    uint32_t period = learner->period, longest = 0;
    uint64_t horizon = ul_min((uint64_t)learner->run + period, (uint64_t)PERIODS_COMPARED * period);
    for (uint32_t i = 0; i < period; i++) {
        step[i] = *ul_learner_at(learner, learner->clock - period + i);
        bool ended = false;
        for (uint32_t age = period - i; age <= horizon; age += period) {
            uint32_t lifetime = ul_learner_at(learner, learner->clock - age)->lifetime;
            ended |= lifetime != 0;
            step[i].lifetime = (uint32_t)ul_max(step[i].lifetime, lifetime ? lifetime : age + 1);
        }
        if (!ended || !step[i].size)
            return 0;
        longest = (uint32_t)ul_max(longest, step[i].lifetime);
    }
    return longest;
}

void ul_learner_resume(ul_learner *learner, const ul_request *step, uint64_t served)
{
    uint32_t period = learner->period;
    for (uint32_t age = (uint32_t)ul_min(served, UL_LOG_SIZE); age; age--) {
        const ul_request *request = &step[(served - age) % period];
        *ul_learner_at(learner, learner->clock - age) = *request;
        *ul_learner_sighting(learner, request->key) =
            (ul_sighting){request->key, learner->clock - age};
    }
}

/* A few strikes are a job that changes its step. More are the like layers of one batch. */
bool ul_learner_judge(ul_learner *learner, uint64_t served)
{
    uint32_t period = learner->period;
    bool lasted = served >= (uint64_t)WORTHWHILE_PERIODS * period;
    learner->strikes = served >= WORTHWHILE_REQUESTS ? 0 : learner->strikes + lasted;
    bool paid_off = lasted && learner->strikes <= STRIKES_FORGIVEN;
    if (!paid_off) {
        learner->distrusted = (uint32_t)ul_max(learner->distrusted, period);
        learner->patience =
            (uint32_t)ul_min(ul_max(learner->patience, 2 * (learner->run + served)), INT32_MAX);
    } else if (period >= learner->distrusted) {
        learner->distrusted = learner->patience = 0;
    }
    learner->period = learner->run = 0;
    return paid_off;
}
