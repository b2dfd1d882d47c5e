/* Steps on waveforms and features, in place. augment.py and levels.py have the NumPy twins, and the definitions. */
#ifndef AVFEED_AUGMENT_H
#define AVFEED_AUGMENT_H

#include "scratch.h"

typedef struct {
    float *samples; /* [channels, size] */
    int64_t channels, size;
} avfeed_wave;

enum { AVFEED_NO_MEMORY = -1, AVFEED_SILENT, AVFEED_APPLIED };

void avfeed_scale(float *samples, int64_t count, float gain);
double avfeed_peak(const float *samples, int64_t count);

/* These two leave the wave as it is if the noise or the response is silent. The noise loops, starting at `offset`. */
int avfeed_add_noise(avfeed_wave wave, const float *noise, int64_t noise_size, int64_t offset, double snr);
int avfeed_reverberate(avfeed_wave wave, const float *response, int64_t response_size, avfeed_scratch *scratch);

/* Filters each channel by two biquads, (b0, b1, b2, a1, a2) each, and sums the squares of all channels in each hop.
   Hop i ends at `stops[i]`. */
void avfeed_filtered_energies(avfeed_wave wave, const double biquads[2][5], const int64_t *stops, int64_t hops, double *energies);

/* Stretches frames [0, centre) to [0, warped), and the others to the rest. Returns 0 if there is no memory. */
int avfeed_time_warp(float *features, int64_t frames, int64_t bins, int64_t centre, int64_t warped, avfeed_scratch *scratch);

/* Sets boxes of (first frame, stop frame, first bin, stop bin) to the mean of the features. */
void avfeed_mask(float *features, int64_t frames, int64_t bins, const int32_t (*boxes)[4], int64_t count);

#endif
