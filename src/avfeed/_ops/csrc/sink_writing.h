/* Writes float samples of all channels to a sink, which keeps all of them, one, or their mean.
 * These are plain loops for the compiler to vectorise, with the instruction set of the function that calls them. */
#ifndef AVFEED_SINK_WRITING_H
#define AVFEED_SINK_WRITING_H

#include "wave_sink.h"

AVFEED_INLINE int sink_fits(avfeed_sink sink, uint32_t channels) {
    return sink.channel >= AVFEED_ALL && sink.channel < (int)channels;
}

AVFEED_INLINE avfeed_sink sink_after(avfeed_sink sink, size_t count) {
    sink.samples += count;
    return sink;
}

AVFEED_INLINE void copy_channel(float *restrict out, const float *restrict from, size_t step, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = from[i * step];
}

/* NumPy's sum starts from zero, so negative zeros have a positive mean. */
AVFEED_INLINE void average_channels(float *restrict out, const float *restrict from, uint32_t channels, size_t stride,
                                    size_t step, size_t count) {
    if (channels == 2) {
        for (size_t i = 0; i < count; i++) out[i] = (0.0f + from[i * step] + from[stride + i * step]) / 2;
        return;
    }
    for (size_t i = 0; i < count; i++) out[i] = 0.0f + from[i * step];
    for (uint32_t c = 1; c < channels; c++)
        for (size_t i = 0; i < count; i++) out[i] += from[c * stride + i * step];
    for (size_t i = 0; i < count; i++) out[i] /= (float)channels;
}

/* Sample i of channel c is `from[c * stride + i * step]`. There are two channels or more. */
AVFEED_INLINE void sink_write(avfeed_sink sink, const float *from, uint32_t channels, size_t stride, size_t step,
                              size_t count) {
    if (sink.channel == AVFEED_MEAN) {
        average_channels(sink.samples, from, channels, stride, step, count);
    } else if (sink.channel == AVFEED_ALL) {
        for (uint32_t c = 0; c < channels; c++)
            copy_channel(sink.samples + c * sink.stride, from + c * stride, step, count);
    } else {
        copy_channel(sink.samples, from + (size_t)sink.channel * stride, step, count);
    }
}

#endif
