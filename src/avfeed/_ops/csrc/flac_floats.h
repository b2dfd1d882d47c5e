/* Turns the decoded subframes of a FLAC frame into the float samples of its channels. */
#ifndef AVFEED_FLAC_FLOATS_H
#define AVFEED_FLAC_FLOATS_H

#include "flac_frame.h"
#include "sink_writing.h"

AVFEED_INLINE void scale_channel(float *restrict out, const int32_t *restrict samples, size_t count, float scale) {
    for (size_t i = 0; i < count; i++) out[i] = (float)samples[i] * scale;
}

/* Restores left and right from two subframes of which one is the side. Returns 0 if a sample passes `bits`. */
AVFEED_INLINE int scale_stereo(float *restrict lefts, float *restrict rights, const int32_t *restrict first,
                               const int32_t *restrict second, size_t count, float scale, uint32_t bits, int assignment) {
    uint32_t half = 1u << (bits - 1), range = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t side = assignment == SIDE_RIGHT ? first[i] : second[i];
        int32_t right = assignment == SIDE_RIGHT ? second[i] : first[i] - (assignment == MID_SIDE ? side >> 1 : side);
        int32_t left = right + side;
        range |= ((uint32_t)left + half) | ((uint32_t)right + half);
        lefts[i] = (float)left * scale;
        rights[i] = (float)right * scale;
    }
    return !(range >> bits);
}

/* Writes samples [from, from + count) of every channel, `stride` floats apart. */
AVFEED_INLINE int scale_channels(const frame *f, size_t from, size_t count, float *out, size_t stride) {
    const int32_t *first = f->subframes + from;
    float scale = 1.0f / (float)(1 << (f->depth - 1));
    if (f->assignment < LEFT_SIDE) {
        for (uint32_t c = 0; c < f->channels; c++) scale_channel(out + c * stride, first + c * f->stride, count, scale);
        return 1;
    }
    const int32_t *second = first + f->stride;
    switch (f->assignment) { /* A constant assignment gives each its own loop. */
        case LEFT_SIDE: return scale_stereo(out, out + stride, first, second, count, scale, f->depth, LEFT_SIDE);
        case SIDE_RIGHT: return scale_stereo(out, out + stride, first, second, count, scale, f->depth, SIDE_RIGHT);
        default: return scale_stereo(out, out + stride, first, second, count, scale, f->depth, MID_SIDE);
    }
}

/* Writes samples [from, from + count) of a frame to the start of the sink. Returns 0 if one is out of range. */
AVFEED_INLINE int write_floats(const frame *f, size_t from, size_t count, avfeed_sink sink) {
    enum { PIECE = 512 };
    float floats[MAX_CHANNELS * PIECE] __attribute__((aligned(64)));
    if (f->channels == 1 || sink.channel == AVFEED_ALL) return scale_channels(f, from, count, sink.samples, sink.stride);
    for (size_t at = 0; at < count; at += PIECE) {
        size_t size = count - at < PIECE ? count - at : PIECE;
        if (!scale_channels(f, from + at, size, floats, PIECE)) return 0;
        sink_write(sink_after(sink, at), floats, f->channels, PIECE, 1, size);
    }
    return 1;
}

#endif
