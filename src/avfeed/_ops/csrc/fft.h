/* A complex FFT on vectors: each lane holds a transform of its own. Features, resampling and reverb all use it. */
#ifndef AVFEED_FFT_H
#define AVFEED_FFT_H

#include "common.h"

enum { AVFEED_FFT_MAX_RADIX = 61, AVFEED_FFT_MAX_SIZE = 1 << 20 };

typedef struct avfeed_fft {
    int size, passes;
    int radices[20];
    float (*twiddles[20])[2];
    int32_t *places;   /* Input n goes to places[n]. The table is repeated once, so that an offset needs no modulo. */
    float (*roots)[2]; /* exp(-i pi k / size), for k below 2 * size */
    struct avfeed_fft *next;
} avfeed_fft;

/* Whether there can be a plan: the size is not too large, and nor are its prime factors. */
int avfeed_fft_takes(int64_t size);

/* The plan for a size, or NULL. Plans are shared by all threads, and never freed. */
const avfeed_fft *avfeed_fft_plan(int64_t size);

/* Transform `size` complex vectors in place, unscaled. The input lies at `places`, and the output is in order.
   Swapping the real and imaginary parts before and after gives the inverse. */
void avfeed_fft_x4(const avfeed_fft *fft, void *data);
void avfeed_fft_x8(const avfeed_fft *fft, void *data);

void avfeed_fft_x16(const avfeed_fft *fft, void *data);
#endif
