/* Where a decoder writes float samples, and which of the file's channels it writes there. */
#ifndef AVFEED_WAVE_SINK_H
#define AVFEED_WAVE_SINK_H

#include "common.h"

enum { AVFEED_MEAN = -1, AVFEED_ALL = -2 };

/* Full scale is -1 to 1. The mean has NumPy's bits: the channels are added in order as floats, and then divided. */
typedef struct {
    float *samples; /* not aligned */
    size_t stride;  /* floats from one channel to the next, for AVFEED_ALL */
    int channel;    /* AVFEED_MEAN, AVFEED_ALL, or the number of a channel that the file has */
} avfeed_sink;

#endif
