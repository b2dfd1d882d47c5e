#include "spectrogram.h"

#include <math.h>

#include "fft.h"
#include "span.h"

/* The sample that stands at `at`, as np.pad has it; -1 for a zero. */
static int64_t padded_index(int64_t at, int64_t size, int mode) {
    if (at >= 0 && at < size) return at;
    if (mode == AVFEED_PAD_ZEROS || !size) return -1;
    if (mode == AVFEED_PAD_EDGE || size == 1) return at < 0 ? 0 : size - 1;
    int repeats = mode == AVFEED_PAD_SYMMETRIC;
    int64_t period = 2 * (size - !repeats);
    at = (at % period + period) % period;
    return at < size ? at : period - repeats - at;
}

static void copy_padded(const avfeed_spectrogram_job *job, int mode, int64_t first, int64_t count, float *out) {
    for (int64_t i = 0; i < count; i++) {
        int64_t at = padded_index(first + i, job->extent, mode);
        if (at < 0 || at >= job->size)
            out[i] = 0;
        else
            out[i] = job->is_pcm ? ((const int16_t *)job->samples)[at] * (1.0f / 32768) : ((const float *)job->samples)[at];
    }
}

#define LANES 4
#include "spectrogram_lanes.h"
#undef LANES
#ifdef AVFEED_X86
#define LANES 8
#include "spectrogram_lanes.h"
#undef LANES
#define LANES 16
#include "spectrogram_lanes.h"
#undef LANES
#endif

int avfeed_spectrogram(const avfeed_analysis *analysis, avfeed_spectrogram_job job, avfeed_scratch *scratch) {
    /* A real transform of an even size is a complex one of half that. */
    const avfeed_fft *fft = avfeed_fft_plan(analysis->fft_size % 2 ? analysis->fft_size : analysis->fft_size / 2);
#ifdef AVFEED_X86
    if (avfeed_avx512) return fft && spectrogram_x16(*analysis, fft, job, scratch);
#endif
    return fft && WIDEST(spectrogram)(*analysis, fft, job, scratch);
}
