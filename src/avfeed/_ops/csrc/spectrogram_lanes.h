/* The features of LANES consecutive frames at once, a frame in each lane. Included once for each vector width. */
#include "wave_lanes.h"

/* The `span` samples from `first` on, as floats. */
TARGET AVFEED_INLINE const float *WIDE(fetch)(const avfeed_spectrogram_job *job, int mode, int64_t first, int span, float *spare) {
    if (first < 0 || first + span > job->size) return copy_padded(job, mode, first, span, spare), spare;
    if (!job->is_pcm) return (const float *)job->samples + first;
    const char *samples = (const char *)job->samples + 2 * first;
    for (ptrdiff_t i = 0; i < span; i += LANES) *(Floats *)(spare + i) = WIDE(load_pcm)(samples + 2 * i) * (1.0f / 32768);
    return spare;
}

/* Writes the windowed frames as the FFT's input. `frames` is working memory. */
TARGET AVFEED_INLINE void WIDE(window_frames)(const avfeed_analysis *a, const avfeed_fft *fft, const float *samples, Floats *frames,
                                              Complex *data) {
    const int32_t *places = fft->places;
    const float *window = a->window;
    const ptrdiff_t size = a->frame_size, hop = a->hop, points = fft->size, is_paired = points != a->fft_size;
    ptrdiff_t n = 0;
    if (is_paired && !a->remove_dc && !a->preemphasis && size % 4 == 0) {
        for (Floats x[4]; n < size; n += 4) {
            WIDE(gather)(samples + n, hop, x);
            data[places[n >> 1]] = (Complex){x[0] * window[n], x[1] * window[n + 1]};
            data[places[(n >> 1) + 1]] = (Complex){x[2] * window[n + 2], x[3] * window[n + 3]};
        }
    } else {
        Floats total = {0};
        for (ptrdiff_t at = 0; at < size; at += 4) {
            Floats x[4];
            WIDE(gather)(samples + at, hop, x);
            for (ptrdiff_t i = 0; i < 4; i++) frames[at + i] = x[i];
            if (at + 4 <= size) total += (x[0] + x[1]) + (x[2] + x[3]);
        }
        for (ptrdiff_t at = size / 4 * 4; at < size; at++) total += frames[at];
        Floats mean = total * (float)a->remove_dc / (float)size, before = frames[0] - mean;
        float emphasis = a->preemphasis;
        for (; is_paired && n + 2 <= size; n += 2) {
            Floats x = frames[n] - mean, y = frames[n + 1] - mean;
            data[places[n >> 1]] = (Complex){(x - emphasis * before) * window[n], (y - emphasis * x) * window[n + 1]};
            before = y;
        }
        for (; n < size; n += 1 + is_paired) {
            Floats x = frames[n] - mean;
            data[places[n >> is_paired]] = (Complex){(x - emphasis * before) * window[n], {0}};
            before = x;
        }
    }
    for (n >>= is_paired; n < points; n++) data[places[n]] = (Complex){{0}, {0}};
}

/* Twice the magnitudes, or its square, from a transform of even samples as real parts and odd ones as imaginary parts.
   Meanwhile it prefetches the `next` frames' samples, since the hardware misses a pattern of a frame in each lane. */
TARGET AVFEED_INLINE void WIDE(unpair)(const avfeed_fft *fft, const Complex *data, int takes_root, float epsilon, Floats *spectrum,
                                       const char *next, ptrdiff_t step) {
    const ptrdiff_t size = fft->size;
    const float (*roots)[2] = fft->roots;
    for (ptrdiff_t k = 0; k <= size / 2; k++) {
        __builtin_prefetch(next + k * step);
        Complex x = data[k], y = data[k ? size - k : 0];
        Complex even = {x.re + y.re, x.im - y.im}, odd = WIDE(turn)((Complex){x.im + y.im, y.re - x.re}, roots[k]);
        Complex low = {even.re + odd.re, even.im + odd.im}, high = {even.re - odd.re, even.im - odd.im};
        if (takes_root) {
            spectrum[k] = WIDE(root)(low.re * low.re + (low.im * low.im + epsilon));
            spectrum[size - k] = WIDE(root)(high.re * high.re + (high.im * high.im + epsilon));
        } else {
            spectrum[k] = low.re * low.re + low.im * low.im;
            spectrum[size - k] = high.re * high.re + high.im * high.im;
        }
    }
}

/* The natural logarithm of a normal number, to 2e-6. */
TARGET AVFEED_INLINE Floats WIDE(logarithm)(Floats x) {
    Ints exponent = ((Ints)x - 0x3F3504F3) >> 23; /* Leaves a mantissa between sqrt(1/2) and sqrt(2). */
    Floats m = (Floats)((Ints)x - exponent * (1 << 23));
    Floats s = (m - 1.0f) / (m + 1.0f), s2 = s * s;
    return __builtin_convertvector(exponent, Floats) * 0.69314718055994531f + s * (2.0f + s2 * (0.66656f + s2 * 0.41212f));
}

/* Writes each mel, `stride` vectors after the one before. Returns the highest. `spectrum` is too high by 1 / `gain`. */
TARGET AVFEED_INLINE Floats WIDE(filter)(const avfeed_analysis *a, const Floats *spectrum, float gain, int takes_log, Floats *mels,
                                         ptrdiff_t stride) {
    const float *weight = a->weights, scale = a->log_scale, shift = a->log_shift;
    const int32_t (*band)[2] = a->bands, (*end)[2] = band + a->num_mels;
    Floats floor = WIDE(splat)(a->floor), peak = WIDE(splat)(-INFINITY);
    for (; band < end; band++, mels += stride) {
        const Floats *bin = spectrum + band[0][0];
        Floats mel = {0}, odd = {0};
        ptrdiff_t left = band[0][1];
        for (; left >= 2; left -= 2, bin += 2, weight += 2) mel += bin[0] * weight[0], odd += bin[1] * weight[1];
        if (left) mel += *bin * *weight++;
        mel = (mel + odd) * gain;
        /* The product with zero keeps a NaN, which the logarithm would lose. */
        if (takes_log) mel = WIDE(logarithm)(WIDE(larger)(mel, floor)) * scale + (shift + mel * 0.0f);
        peak = WIDE(larger)(*mels = mel, peak);
    }
    return peak;
}

/* Turns the FFT's output into the magnitudes to the `power`, and returns by what they must still be multiplied. */
TARGET AVFEED_INLINE float WIDE(take_spectrum)(const avfeed_analysis *a, const avfeed_fft *fft, const Complex *data, Floats *spectrum,
                                               const char *next, ptrdiff_t step) {
    const ptrdiff_t count = a->fft_size / 2 + 1, is_paired = fft->size != a->fft_size;
    const float gain = is_paired ? 0.25f : 1.0f, epsilon = a->epsilon, power = a->power;
    if (is_paired && power == 1) return WIDE(unpair)(fft, data, 1, 4 * epsilon, spectrum, next, step), 0.5f;
    if (is_paired) WIDE(unpair)(fft, data, 0, 0, spectrum, next, step);
    for (ptrdiff_t k = 0; !is_paired && k < count; k++) spectrum[k] = data[k].re * data[k].re + data[k].im * data[k].im;
    if (power == 2 && !epsilon) return gain;
    for (ptrdiff_t k = 0; k < count; k++)
        for (int l = 0; l < LANES; l++) spectrum[k][l] = powf(spectrum[k][l] * gain + epsilon, power / 2);
    return 1;
}

TARGET AVFEED_INLINE void WIDE(apply_dct)(const avfeed_analysis *a, const Floats *mels, Floats *out) {
    for (ptrdiff_t c = 0; c < a->num_bins; c++) {
        Floats sum = {0};
        for (ptrdiff_t m = 0; m < a->num_mels; m++) sum += mels[m] * a->dct[c * a->num_mels + m];
        out[c] = sum;
    }
}

/* Writes the first `count` lanes as rows of `num_bins`. */
TARGET AVFEED_INLINE void WIDE(write_frames)(const Floats *bins, ptrdiff_t num_bins, int64_t count, float *out) {
    ptrdiff_t m = 0;
    for (; count >= LANES && m + 4 <= num_bins; m += 4) WIDE(scatter)(bins + m, out + m, num_bins);
    for (; m < num_bins; m++)
        for (ptrdiff_t l = 0; l < LANES && l < count; l++) out[l * num_bins + m] = bins[m][l];
}

/* Copies rows of `pitch` to the output, raised to `lowest`. It is large and not read soon, so the stores bypass the cache. */
TARGET AVFEED_INLINE void WIDE(write_bins_first)(const float *rows, int64_t pitch, int num_bins, float lowest,
                                                 const avfeed_spectrogram_job *job) {
    Floats floor = WIDE(splat)(lowest);
    float *out = job->out;
    const int64_t frames = job->frames, active = job->active;
    int aligned = (uintptr_t)out % sizeof floor == 0;
    for (ptrdiff_t m = 0; m < num_bins; m++, out += frames, rows += pitch)
        for (int64_t t = 0; t < frames; t += LANES) {
            Floats value = floor;
            if (t < active) value = WIDE(larger)(*(const Floats *)(rows + t), floor);
            aligned ? WIDE(stream)(out + t, value) : WIDE(store)(out + t, value);
        }
    WIDE(finish_streams)();
}

TARGET static int WIDE(spectrogram)(avfeed_analysis a, const avfeed_fft *fft, avfeed_spectrogram_job job, avfeed_scratch *scratch) {
    int span = ((LANES - 1) * a.hop + a.frame_size + 3 + LANES - 1) / LANES * LANES; /* `gather` reads in fours. */
    int64_t pitch = job.bins_first ? (job.active / 16 | 1) * 16 + 32 : 0; /* Odd, so that rows do not share cache sets. */
    size_t num_data = greater(2 * fft->size, a.num_mels), num_frames = greater(a.fft_size + 4, a.num_bins);
    Floats *data = avfeed_reserve(scratch, (num_data + num_frames) * sizeof *data + (span + a.num_bins * pitch) * sizeof(float));
    if (!data) return 0;
    Floats *frames = data + num_data;
    float *spare = (float *)(frames + num_frames), *rows = spare + span;
    const ptrdiff_t width = job.is_pcm ? 2 : 4, step = LANES * a.hop * width / (fft->size / 2 + 1) + 1;
    float silence = a.log_scale ? (float)(log(a.floor) * a.log_scale + a.log_shift) : 0, lowest = silence;
    for (int64_t t = 0; t < job.active; t += LANES) {
        const float *samples = WIDE(fetch)(&job, a.pad_mode, t * a.hop - a.lead, span, spare);
        const char *next = (const char *)job.samples + (t * a.hop - a.lead + span) * width;
        for (ptrdiff_t i = 0; !job.bins_first && i < LANES * a.num_bins; i += 16) __builtin_prefetch(job.out + t * a.num_bins + i, 1);
        WIDE(window_frames)(&a, fft, samples, frames, (Complex *)data);
        WIDE(avfeed_fft)(fft, data);
        float gain = WIDE(take_spectrum)(&a, fft, (Complex *)data, frames, next, step);
        Floats *mels = job.bins_first ? (Floats *)(rows + t) : data, peak;
        ptrdiff_t stride = job.bins_first ? pitch / LANES : 1;
        if (a.log_scale) peak = WIDE(filter)(&a, frames, gain, 1, mels, stride);
        else peak = WIDE(filter)(&a, frames, gain, 0, mels, stride);
        for (ptrdiff_t l = 0; a.range && l < LANES && t + l < job.active; l++)
            if (peak[l] - a.range > lowest) lowest = peak[l] - a.range;
        if (job.bins_first || t >= job.frames) continue;
        if (a.dct) WIDE(apply_dct)(&a, mels, frames);
        WIDE(write_frames)(a.dct ? frames : mels, a.num_bins, job.frames - t, job.out + t * a.num_bins);
    }
#if LANES == 16 /* The output's rows need not be a multiple of 16. */
    if (job.bins_first) return write_bins_first_x8(rows, pitch, a.num_bins, lowest, &job), 1;
#else
    if (job.bins_first) return WIDE(write_bins_first)(rows, pitch, a.num_bins, lowest, &job), 1;
#endif
    int64_t computed = smaller(job.active, job.frames) * a.num_bins;
    for (int64_t i = 0; a.range && i < computed; i++) job.out[i] = job.out[i] < lowest ? lowest : job.out[i];
    for (int64_t i = computed; i < job.frames * a.num_bins; i++) job.out[i] = lowest;
    return 1;
}
