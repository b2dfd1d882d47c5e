/* flac_lanes.h on 4 lanes of whatever vectors the compiler has. */
#include <string.h>

#include "common.h"

#define WIDTH 4
#define TARGET
#define DECODE_FRAMES avfeed_flac_frames_baseline
#define WRITE_FLOATS avfeed_flac_floats_baseline

typedef uint32_t words __attribute__((vector_size(16)));
typedef int32_t ints __attribute__((vector_size(16)));
typedef float floats __attribute__((vector_size(16)));

/* Shifts of each lane by its own count. Beyond 31 the result may be anything. */
AVFEED_INLINE words left(words x, words n) { return x << (n & 31); }
AVFEED_INLINE words right(words x, words n) { return x >> (n & 31); }
AVFEED_INLINE words right_up_to_32(words x, words n) { return right(x >> 1, n - 1); }
AVFEED_INLINE words right_signed(words x, words n) { return (words)((ints)x >> (ints)n); }

/* The lanes' top bits, as a mask. */
AVFEED_INLINE uint32_t signs(words x) { return x[0] >> 31 | x[1] >> 31 << 1 | x[2] >> 31 << 2 | x[3] >> 31 << 3; }

/* Takes each lane as two signed halves, and adds the products of the low ones and of the high ones. */
AVFEED_INLINE words multiply_pairs(words x, words y) {
#ifdef __SSE2__
    typedef short halves __attribute__((vector_size(16)));
    return (words)__builtin_ia32_pmaddwd128((halves)x, (halves)y);
#else
    return (words)(((ints)x >> 16) * ((ints)y >> 16)) + (words)(((ints)(x << 16) >> 16) * ((ints)(y << 16) >> 16));
#endif
}

AVFEED_INLINE words join_halves(words high, words low) { return (high & 0xFFFF0000) | (low & 0xFFFF); }

/* The four big-endian words from the byte that holds each lane's bit position. */
AVFEED_INLINE void load_words(const uint8_t *data, const uint32_t *positions, words loaded[4]) {
    for (int j = 0; j < 4; j++) {
        uint32_t word[WIDTH];
        for (int i = 0; i < WIDTH; i++) {
            const uint8_t *p = data + (positions[i] >> 3) + 4 * j;
            word[i] = (uint32_t)p[0] << 24 | (uint32_t)p[1] << 16 | (uint32_t)p[2] << 8 | p[3];
        }
        loaded[j] = (words){word[0], word[1], word[2], word[3]};
    }
}

/* Stores each lane's four words together, at byte `at` of its output. */
AVFEED_INLINE void store_words(const words rows[4], uint8_t *const *out, size_t at) {
    for (int i = 0; i < WIDTH; i++) {
        words together = {rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
        memcpy(out[i] + at, &together, sizeof together);
    }
}

#include "flac_lanes.h"
