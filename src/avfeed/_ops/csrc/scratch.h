/* Working memory that a kernel keeps from one row to the next, so that it stays in the cache. */
#ifndef AVFEED_SCRATCH_H
#define AVFEED_SCRATCH_H

#include <stdlib.h>

#include "common.h"

/* Starts zeroed. The owner frees `memory`. */
typedef struct {
    char *memory;
    size_t size;
} avfeed_scratch;

/* Returns `size` bytes on a cache line, or NULL. The earlier contents may be lost. */
static inline void *avfeed_reserve(avfeed_scratch *scratch, size_t size) {
    if (size > scratch->size || !scratch->memory) {
        free(scratch->memory);
        scratch->size = size + size / 4;
        if (!(scratch->memory = malloc(scratch->size + 64))) return NULL;
    }
    return scratch->memory + (-(uintptr_t)scratch->memory & 63);
}

#endif
