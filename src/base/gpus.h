/* The GPUs that may be named on a command line. docs/dry-run.md has the table and its sources. */
#ifndef UL_BASE_GPUS_H
#define UL_BASE_GPUS_H

#include "base/error.h"

typedef struct ul_gpu {
    const char *name, *alias; /* As they are typed. `alias` may be NULL. */
    const char *model;        /* As the driver has it. */
    uint32_t card_mib;        /* As nvidia-smi reports it. */
    uint32_t usable_mib;      /* The total that CUDA reports: the driver keeps the rest. */
    uint32_t context_mib; /* An estimate of what a PyTorch process holds outside its allocator. */
    int capability;       /* 86 for 8.6. */
    int processors;
    int l2_mib;
} ul_gpu;

/* NULL past the last. */
const ul_gpu *ul_gpu_at(size_t index);

/* Ignores case, spaces, '-' and '_'. NULL if there is none. */
const ul_gpu *ul_gpu_find(const char *name);

/* "t4, l4, ...". */
typedef struct ul_gpu_list {
    char text[256];
} ul_gpu_list;

ul_gpu_list ul_gpu_names(void);

#endif
