/* A stand-in for libxpuml.so. It counts every card, whichever are visible. */
#include <string.h>

#include "../machine.h"

enum { UNINITIALISED = 1, BAD_ARGUMENT = 2 };

static bool initialised;
static char cards[MACHINE_MAX_DEVICES];

CONTROL int xpumlInit(void)
{
    initialised = true;
    return 0;
}

CONTROL int xpumlDeviceGetHandleByIndex(unsigned index, char **card)
{
    if (!initialised || index >= MACHINE_MAX_DEVICES)
        return initialised ? BAD_ARGUMENT : UNINITIALISED;
    *card = &cards[index];
    return 0;
}

CONTROL int xpumlDeviceGetMemoryInfo(const char *card, unsigned long long memory[16])
{
    uint64_t total = machine_capacity(), used = standin_used((int)(card - cards));
    unsigned long long answer[16] = {4096, total, ul_excess(total, used), used};
    memcpy(memory, answer, sizeof answer);
    return 0;
}
