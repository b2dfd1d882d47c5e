/* Block masks. block_masks.py describes the streams of positions, and gives the same bits. */
#ifndef AVFEED_WAVE_MASKS_H
#define AVFEED_WAVE_MASKS_H

#include <string.h>

#include "common.h"

typedef struct {
    unsigned long long key;
    int frames, blocks, grown, final; /* A negative `final` leaves the count uncorrected. */
} MaskRow;

typedef struct {
    int length, on_grid, inverse;
} MaskStyle;

enum { STEP_PLACE, STEP_FIX_COUNT, STEP_GROW };
enum { CLEAR, SET, EDGE };

AVFEED_INLINE uint64_t derive(uint64_t key, uint64_t part) {
    uint64_t x = key + (part + 1) * 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    x = (x ^ x >> 27) * 0x94D049BB133111EBu;
    return x ^ x >> 31;
}

AVFEED_INLINE int position(uint32_t bits, int size) { return (int)((uint64_t)bits * (uint32_t)size >> 32); }

AVFEED_INLINE int count_set(const uint8_t *row, int size) {
    int count = 0, i = 0;
    for (; i + 8 <= size; i += 8) {
        uint64_t eight;
        memcpy(&eight, row + i, 8);
        count += (int)(eight * 0x0101010101010101u >> 56);
    }
    for (; i < size; i++) count += row[i];
    return count;
}

/* Changes a uniform subset of `wanted` of the positions that hold `from`. There must be that many. */
AVFEED_INLINE void change_some(uint8_t *row, int size, uint8_t from, uint8_t to, int wanted, uint64_t key) {
    for (uint64_t i = 0; wanted > 0; i++) {
        uint64_t bits = derive(key, i);
        for (int half = 0; half < 2 && wanted > 0; half++, bits >>= 32) {
            uint8_t *frame = row + position((uint32_t)bits, size);
            int hit = *frame == from; /* No branch: it would be unpredictable. */
            *frame ^= (from ^ to) & -hit;
            wanted -= hit;
        }
    }
}

AVFEED_INLINE void place_block(uint8_t *row, int frames, int centre, int length) {
    int start = centre - length / 2, stop = start + length;
    if (start < 0) start = 0;
    if (stop > frames) stop = frames;
    if (stop - start >= 4 && stop - start <= 8) { /* The usual lengths, without a call. */
        memset(row + start, SET, 4);
        memset(row + stop - 4, SET, 4);
    } else {
        memset(row + start, SET, stop - start);
    }
}

static void grow_blocks(uint8_t *row, int frames, int target, uint64_t key) {
    for (int count = count_set(row, frames); count > 0 && count < target;) {
        int edges = 0;
        for (int i = 0; i < frames; i++) {
            int edge = (row[i] == CLEAR) & ((i > 0 && row[i - 1] == SET) | (i + 1 < frames && row[i + 1] == SET));
            row[i] |= edge * EDGE;
            edges += edge;
        }
        int all = edges <= target - count;
        if (!all) change_some(row, frames, EDGE, SET, target - count, key);
        for (int i = 0; i < frames; i++) row[i] = row[i] == EDGE ? all : row[i];
        count = all ? count + edges : target;
    }
}

/* Draws one mask into `row`, which must be all clear. */
static void draw_mask(uint8_t *row, MaskRow counts, MaskStyle style, uint64_t key) {
    int frames = counts.frames;
    uint64_t place_key = derive(key, STEP_PLACE);
    if (style.on_grid) {
        int cells = (frames + style.length - 1) / style.length;
        change_some(row, cells, CLEAR, SET, counts.blocks < cells ? counts.blocks : cells, place_key);
        for (int i = frames - 1; i > 0; i--) row[i] = row[i / style.length];
    } else {
        for (int i = 0; i < counts.blocks; i += 2) {
            uint64_t bits = derive(place_key, i / 2);
            place_block(row, frames, position((uint32_t)bits, frames), style.length);
            if (i + 1 < counts.blocks) place_block(row, frames, position(bits >> 32, frames), style.length);
        }
    }
    if (counts.grown > 0) grow_blocks(row, frames, counts.grown, derive(key, STEP_GROW));
    if (counts.final >= 0) {
        int excess = count_set(row, frames) - counts.final;
        if (excess > 0) change_some(row, frames, SET, CLEAR, excess, derive(key, STEP_FIX_COUNT));
        if (excess < 0) change_some(row, frames, CLEAR, SET, -excess, derive(key, STEP_FIX_COUNT));
    }
    if (style.inverse)
        for (int i = 0; i < frames; i++) row[i] ^= SET;
}

/* Fills one clip's `[clones, width]` masks. */
static void draw_masks(uint8_t *out, ptrdiff_t clones, ptrdiff_t width, MaskRow counts, MaskStyle style) {
    memset(out, CLEAR, clones * width);
    for (ptrdiff_t clone = 0; counts.frames > 0 && clone < clones; clone++)
        draw_mask(out + clone * width, counts, style, derive(counts.key, clone));
}

#endif
