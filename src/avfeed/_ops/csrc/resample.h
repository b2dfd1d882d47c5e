/* Resampling by FFT, with the filter of soxr's high quality. soxr is its twin, and takes the ratios that this cannot. */
#ifndef AVFEED_RESAMPLE_H
#define AVFEED_RESAMPLE_H

#include "fft.h"
#include "scratch.h"

typedef struct avfeed_resampler {
    int64_t step_in, step_out; /* the ratio, in lowest terms */
    int64_t hop_in, hop_out;   /* from one block to the next */
    int64_t radius_in;         /* of the filter, in input samples */
    const avfeed_fft *in, *out;
    int num_gains;
    struct avfeed_resampler *next;
    float gains[]; /* for each bin below the lower Nyquist frequency */
} avfeed_resampler;

/* How many samples `count` become. */
static inline int64_t avfeed_resampled_length(int64_t count, int64_t from_rate, int64_t to_rate) {
    return (int64_t)((2 * (__int128)count * to_rate + from_rate) / (2 * from_rate));
}

/* Asks Python for the gains of soxr's filter, with or without the GIL. Returns 0 on failure. */
int avfeed_measure_gains(int64_t size_in, int64_t size_out, float *gains, int count);

/* The plan for two positive rates, or NULL if their ratio is not simple enough. Plans are shared, and never freed. */
const avfeed_resampler *avfeed_resampler_for(int64_t from_rate, int64_t to_rate);

/* The input samples [*first, *stop) that output samples [start, start + count) depend on. They may lie outside the signal. */
void avfeed_resampler_reach(const avfeed_resampler *resampler, int64_t start, int64_t count, int64_t *first, int64_t *stop);

/* Writes output samples [start, start + count) of a signal that has `size` samples from `first` on, and zeros elsewhere.
   Returns 0 if there is no memory. */
int avfeed_resample(const avfeed_resampler *resampler, const float *samples, int64_t first, int64_t size, float *out,
                    int64_t start, int64_t count, avfeed_scratch *scratch);

#endif
