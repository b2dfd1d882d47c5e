/* Mel spectrograms of any definition. spectrogram.py has the NumPy twin, and describes each field. */
#ifndef AVFEED_SPECTROGRAM_H
#define AVFEED_SPECTROGRAM_H

#include "scratch.h"

enum { AVFEED_PAD_ZEROS, AVFEED_PAD_REFLECT, AVFEED_PAD_SYMMETRIC, AVFEED_PAD_EDGE };

typedef struct {
    int fft_size, frame_size, hop, lead, pad_mode, remove_dc;
    float preemphasis, power, epsilon, floor, log_scale, log_shift, range;
    const float *window;       /* [frame_size] */
    int num_mels, num_bins;    /* they differ only with a `dct` */
    const int32_t (*bands)[2]; /* each filter's first FFT bin, and its number of them */
    const float *weights;      /* of all filters, back to back */
    const float *dct;          /* [num_bins, num_mels], or NULL */
} avfeed_analysis;

typedef struct {
    const void *samples;
    int is_pcm;     /* int16, not float */
    int64_t size;
    int64_t extent; /* zeros follow the samples up to here, and then the padding */
    int64_t active; /* frames to compute; any further ones of the output are silence */
    float *out;     /* [frames, num_bins], or with `bins_first` [num_bins, frames] for a multiple of 8 frames */
    int64_t frames;
    int bins_first;
} avfeed_spectrogram_job;

/* Returns 0 if there is no memory, or no plan for the FFT's size. */
int avfeed_spectrogram(const avfeed_analysis *analysis, avfeed_spectrogram_job job, avfeed_scratch *scratch);

#endif
