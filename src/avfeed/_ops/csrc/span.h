/* Stretches of a signal that is zero outside its samples. */
#ifndef AVFEED_SPAN_H
#define AVFEED_SPAN_H

#include <string.h>

#include "common.h"

AVFEED_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
AVFEED_INLINE int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

/* Samples [first, first + count) of a signal of `size`: where they lie if it has them all, or else copied to `spare`. */
static inline const float *zero_extended(const float *samples, int64_t size, int64_t first, int64_t count, float *spare) {
    if (first >= 0 && first + count <= size) return samples + first;
    int64_t before = smaller(greater(-first, 0), count), within = greater(smaller(size - first, count) - before, 0);
    memset(spare, 0, before * sizeof *spare);
    if (within) memcpy(spare + before, samples + first + before, within * sizeof *spare);
    memset(spare + before + within, 0, (count - before - within) * sizeof *spare);
    return spare;
}

#endif
