/* One FLAC frame (RFC 9639), read a sample at a time. The vector code in flac_lanes.h comes here for all that is
 * irregular: headers, the first samples, partition boundaries, escapes and very long codes. */
#ifndef AVFEED_FLAC_FRAME_H
#define AVFEED_FLAC_FRAME_H

#include <string.h>

#include "common.h"

enum {
    MAX_CHANNELS = 8,
    MAX_ORDER = 32,
    SLACK = 64, /* readable bytes, all ones, that follow the last frame in memory */
};

/* The assignments that code a stereo frame's side, left minus right. Lower ones code each channel on its own. */
enum { LEFT_SIDE = 8, SIDE_RIGHT, MID_SIDE };

typedef struct {
    const uint8_t *data; /* the buffer that holds the frame; positions count its bits */
    uint32_t begin, position, limit;
    uint32_t count; /* samples in each subframe */
    uint32_t channels, assignment;
    uint32_t depth;     /* bits of the stream's samples */
    int16_t *pcm;       /* Either room for a mono frame, scaled to 16 bits, */
    int32_t *subframes; /* or room for each subframe, `stride` samples apart. */
    size_t stride;

    /* The subframe that is being read. */
    int32_t *out;   /* its part of `subframes` */
    uint32_t bits;  /* of a coded sample */
    uint32_t scale; /* the left shift from there to a stored one */
    uint32_t order, shift;
    int16_t weights[MAX_ORDER];
    uint32_t parameter_bits, partition_size, partition_end;
    uint32_t parameter; /* the Rice parameter, or the width of a residual if `escaped` */
    int escaped, failed;
} frame;

/* The next 57 bits or more, highest first. */
AVFEED_INLINE uint64_t peek(const frame *f) {
    uint64_t word;
    memcpy(&word, f->data + (f->position >> 3), 8);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word << (f->position & 7);
}

/* The position never passes the limit, so no read leaves the buffer whatever the stream says. */
AVFEED_INLINE void advance(frame *f, uint32_t count) {
    f->position += count;
    if (__builtin_expect(f->position > f->limit, 0)) f->position = f->limit, f->failed = 1;
}

AVFEED_INLINE uint32_t take(frame *f, uint32_t count) {
    uint32_t value = (uint32_t)(peek(f) >> 1 >> (63 - count));
    advance(f, count);
    return value;
}

AVFEED_INLINE int32_t take_signed(frame *f, uint32_t count) {
    int32_t value = count ? (int32_t)((int64_t)peek(f) >> (64 - count)) : 0;
    advance(f, count);
    return value;
}

AVFEED_INLINE uint32_t take_unary(frame *f) {
    uint32_t zeros = 0;
    for (; !(peek(f) >> 32) && !f->failed; zeros += 32) advance(f, 32);
    uint32_t more = (uint32_t)__builtin_clzll(peek(f) | 1);
    advance(f, more + 1);
    return zeros + more;
}

AVFEED_INLINE void open_partition(frame *f) {
    f->parameter = take(f, f->parameter_bits);
    f->escaped = f->parameter == (1u << f->parameter_bits) - 1;
    if (f->escaped) f->parameter = take(f, 5);
    f->partition_end += f->partition_size;
}

/* The residual of sample `t`, which must be the next one. */
AVFEED_INLINE int32_t take_residual(frame *f, uint32_t t) {
    if (t == f->partition_end) open_partition(f);
    if (f->escaped) return take_signed(f, f->parameter);
    uint64_t folded = (uint64_t)take_unary(f) << f->parameter;
    folded |= take(f, f->parameter);
    if (folded >> 32) f->failed = 1;
    return (int32_t)((uint32_t)folded >> 1 ^ -((uint32_t)folded & 1));
}

AVFEED_INLINE void put(frame *f, uint32_t t, int32_t sample) {
    if (f->pcm) f->pcm[t] = (int16_t)((uint32_t)sample << f->scale);
    else f->out[t] = (int32_t)((uint32_t)sample << f->scale);
}

AVFEED_INLINE int32_t get(const frame *f, uint32_t t) { return (f->pcm ? f->pcm[t] : f->out[t]) >> f->scale; }

AVFEED_INLINE void predict_sample(frame *f, uint32_t t, int32_t residual) {
    int64_t sum = 0;
    for (uint32_t i = 0; i < f->order; i++) sum += (int64_t)f->weights[i] * get(f, t - 1 - i);
    int64_t sample = (sum >> f->shift) + residual;
    if ((uint64_t)(sample + (1 << (f->bits - 1))) >> f->bits) f->failed = 1;
    put(f, t, (int32_t)sample);
}

/* Decodes samples [from, to) of a predicted subframe. */
AVFEED_INLINE void predict_plainly(frame *f, uint32_t from, uint32_t to) {
    for (uint32_t t = from; t < to; t++) predict_sample(f, t, take_residual(f, t));
}

/* Decodes a subframe that is one constant, or all its samples as they are. */
AVFEED_INLINE void read_unpredicted(frame *f, int is_constant) {
    frame copy = *f; /* No sample can alias a copy, so its fields stay in registers. */
    if (is_constant) {
        int32_t constant = take_signed(&copy, copy.bits);
        for (uint32_t t = 0; t < copy.count; t++) put(&copy, t, constant);
    } else {
        for (uint32_t t = 0; t < copy.count; t++) put(&copy, t, take_signed(&copy, copy.bits));
    }
    *f = copy;
}

/* Reads the next subframe up to its first residual. Returns 0 if there is none: it is then decoded, or has failed. */
AVFEED_INLINE int open_subframe(frame *f, uint32_t channel) {
    static const int16_t fixed[5][4] = {{0}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
    int is_side = f->assignment >= LEFT_SIDE && channel == (f->assignment == SIDE_RIGHT ? 0 : 1);
    uint32_t type = take(f, 7), wasted = take(f, 1) ? take_unary(f) + 1 : 0;
    int is_fixed = type >= 8 && type <= 12, is_linear = type >= 32 && type <= 63;
    f->bits = f->depth + (uint32_t)is_side;
    f->order = is_fixed ? type - 8 : is_linear ? type - 31 : 0;
    if (wasted >= f->bits || f->order >= f->count || !(type <= 1 || is_fixed || is_linear)) return f->failed = 1, 0;
    f->bits -= wasted;
    f->scale = f->pcm ? 16 - f->bits : wasted;
    f->out = f->pcm ? NULL : f->subframes + channel * f->stride;
    if (type <= 1) return read_unpredicted(f, type == 0), 0;
    for (uint32_t t = 0; t < f->order; t++) put(f, t, take_signed(f, f->bits));

    memset(f->weights, 0, sizeof f->weights);
    f->shift = f->partition_end = 0;
    if (is_fixed) {
        memcpy(f->weights, fixed[f->order], sizeof fixed[0]);
    } else {
        uint32_t precision = take(f, 4) + 1;
        f->shift = take(f, 5);
        if (precision > 15 || f->shift > 15) return f->failed = 1, 0;
        for (uint32_t i = 0; i < f->order; i++) f->weights[i] = (int16_t)take_signed(f, precision);
    }
    f->parameter_bits = 4 + take(f, 2);
    uint32_t halvings = take(f, 4);
    f->partition_size = f->count >> halvings;
    if (f->parameter_bits > 5 || f->partition_size << halvings != f->count || f->partition_size < f->order)
        return f->failed = 1, 0;
    open_partition(f);
    return !f->failed;
}

/* Horner's rule modulo w^15 + w + 1, on 15 words at a time. The first word of `state` is the highest. */
#define FOLD(word, state, bytes, size, each)                                   \
    for (size_t at = 0; at < (size); at += 15 * sizeof(word))                  \
        _Pragma("GCC unroll 15") for (int j = 0; j < 15; j++) {                \
            word next;                                                         \
            memcpy(&next, (bytes) + at + j * sizeof(word), sizeof(word));      \
            each;                                                              \
            state[(j + 14) % 15] ^= state[j];                                  \
            state[j] ^= next;                                                  \
        }

/* Whether a frame, with the CRC-16 that ends it, divides by that CRC's polynomial, (x + 1)(x^15 + x + 1).
 *
 * The first factor is the parity. Squaring is linear modulo 2, so the second also divides w^15 + w + 1 for w = x^128,
 * x^32 and x^8: a frame shrinks to 15 words of each of those widths in turn, by XOR alone and with no table. */
AVFEED_INLINE int crc16_holds(const uint8_t *bytes, size_t size) {
    typedef uint64_t wide __attribute__((vector_size(16)));
    wide first[15] = {{0}}, parity = {0};
    uint32_t second[15] = {0};
    uint8_t third[15] = {0};
    size_t odd = size % sizeof first;
    memcpy((uint8_t *)first + sizeof first - odd, bytes, odd);
    for (int j = 0; j < 15; j++) parity ^= first[j];
    FOLD(wide, first, bytes + odd, size - odd, parity ^= next);
    FOLD(uint32_t, second, (uint8_t *)first, sizeof first, );
    FOLD(uint8_t, third, (uint8_t *)second, sizeof second, );
    uint32_t rest = 0;
    for (int j = 0; j < 15; j++) rest = ((rest & 0x7F) << 8 | third[j]) ^ rest >> 7 ^ rest >> 7 << 1;
    return rest == 0 && !__builtin_parityll(parity[0] ^ parity[1]);
}

/* Checks a frame whose samples have all been read. */
AVFEED_INLINE int close_frame(frame *f) {
    uint32_t padding = take(f, -f->position & 7);
    advance(f, 16);
    return !padding && !f->failed && crc16_holds(f->data + f->begin / 8, (f->position - f->begin) / 8);
}

#endif
