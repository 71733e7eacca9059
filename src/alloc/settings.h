/* The settings string: PYTORCH_CUDA_ALLOC_CONF's keys, and those of the tight policy. */
#ifndef UL_ALLOC_SETTINGS_H
#define UL_ALLOC_SETTINGS_H

#include "base/error.h"

#define UL_DIVISION_SLOTS 16
#define UL_NO_MAX_SPLIT UINT64_MAX

typedef struct ul_settings {
    uint64_t max_split_size;
    uint64_t max_non_split_rounding;
    uint64_t divisions[UL_DIVISION_SLOTS]; /* Slot i is for requests of 2^i MiB and up. */
    double garbage_collection_threshold;   /* 0 is off. */
    double memory_fraction;                /* Read when an allocator starts. */
    bool expandable_segments;
    double tight_slack;
    bool tight_virtual_memory; /* Read when an allocator starts. */
} ul_settings;

typedef struct ul_settings_string {
    char text[768];
} ul_settings_string;

ul_settings ul_settings_default(void);

/* Applies `text` (NULL is empty) as PyTorch does: max_split_size_mb, roundup_power2_divisions
 * and garbage_collection_threshold are reset first, other settings keep their values, and after
 * an error the entries before it have been applied. */
ul_status ul_settings_apply(ul_settings *settings, const char *text);

/* The string that gives PyTorch these settings; empty for its defaults. */
ul_settings_string ul_settings_for_torch(const ul_settings *settings);

/* The same for the keys that only the tight policy has. */
ul_settings_string ul_settings_for_tight(const ul_settings *settings);

#endif
