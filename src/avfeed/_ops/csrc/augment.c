#include "augment.h"

#include <math.h>

#include "fft.h"
#include "span.h"

static const double SILENCE = 1e-12; /* a mean square; 16-bit dither is 1,000 times as much */

#define LANES 4
#include "augment_lanes.h"
#undef LANES
#ifdef AVFEED_X86
#define LANES 8
#include "augment_lanes.h"
#undef LANES
#endif

void avfeed_scale(float *samples, int64_t count, float gain) { WIDEST(copy_scaled)(samples, count, gain, samples); }

double avfeed_peak(const float *samples, int64_t count) { return WIDEST(highest)(samples, count, 1); }

int avfeed_add_noise(avfeed_wave wave, const float *noise, int64_t noise_size, int64_t offset, double snr) {
    double noise_energy = 0;
    for (int64_t at = 0, from = offset, count; at < wave.size; at += count, from = 0)
        noise_energy += WIDEST(total)(noise + from, count = smaller(noise_size - from, wave.size - at), 1);
    if (!(noise_energy > SILENCE * wave.size && isfinite(noise_energy))) return AVFEED_SILENT;
    double energy = WIDEST(total)(wave.samples, wave.channels * wave.size, 1) / wave.channels;
    float gain = (float)sqrt(energy / noise_energy * pow(10, -snr / 10));
    for (int64_t c = 0; c < wave.channels; c++)
        for (int64_t at = 0, from = offset, count; at < wave.size; at += count, from = 0)
            WIDEST(add_scaled)(noise + from, count = smaller(noise_size - from, wave.size - at), gain, wave.samples + c * wave.size + at);
    return AVFEED_APPLIED;
}

int avfeed_reverberate(avfeed_wave wave, const float *response, int64_t response_size, avfeed_scratch *scratch) {
    double response_energy = WIDEST(total)(response, response_size, 1);
    if (!(response_energy > SILENCE && isfinite(response_energy))) return AVFEED_SILENT;
    int64_t peak = 0;
    for (float highest = WIDEST(highest)(response, response_size, 0); response[peak] != highest;) peak++;
    response_size = smaller(response_size, peak + wave.size); /* Later taps reach no sample that is kept. */
    for (int64_t c = 0; c < wave.channels; c++) {
        float *samples = wave.samples + c * wave.size;
        const float *wet = WIDEST(convolve)(samples, wave.size, response, response_size, peak, scratch);
        if (!wet) return AVFEED_NO_MEMORY;
        double before = WIDEST(total)(samples, wave.size, 1), after = WIDEST(total)(wet, wave.size, 1);
        WIDEST(copy_scaled)(wet, wave.size, after > 0 ? (float)sqrt(before / after) : 1, samples);
    }
    return AVFEED_APPLIED;
}

void avfeed_filtered_energies(avfeed_wave wave, const double biquads[2][5], const int64_t *stops, int64_t hops, double *energies) {
    const double *f = biquads[0], *g = biquads[1];
    memset(energies, 0, hops * sizeof *energies);
    for (int64_t c = 0; c < wave.channels; c++) {
        double x1 = 0, x2 = 0, y1 = 0, y2 = 0, z1 = 0, z2 = 0;
        for (int64_t hop = 0, at = 0; hop < hops; hop++) {
            double energy = 0;
            for (; at < smaller(stops[hop], wave.size); at++) {
                /* The constant keeps the filters' decay in silence above the subnormal numbers, which are slow. */
                double x = wave.samples[c * wave.size + at], y = f[0] * x + f[1] * x1 + f[2] * x2 + 1e-30 - f[4] * y2 - f[3] * y1;
                double z = g[0] * y + g[1] * y1 + g[2] * y2 + 1e-30 - g[4] * z2 - g[3] * z1;
                x2 = x1, x1 = x, y2 = y1, y1 = y, z2 = z1, z1 = z;
                energy += z * z;
            }
            energies[hop] += energy;
        }
    }
}

int avfeed_time_warp(float *features, int64_t frames, int64_t bins, int64_t centre, int64_t warped, avfeed_scratch *scratch) {
    float *copy = avfeed_reserve(scratch, frames * bins * sizeof *copy);
    if (!copy) return 0;
    memcpy(copy, features, frames * bins * sizeof *copy);
    WIDEST(stretch)(copy, centre, bins, features, warped);
    WIDEST(stretch)(copy + centre * bins, frames - centre, bins, features + warped * bins, frames - warped);
    return 1;
}

void avfeed_mask(float *features, int64_t frames, int64_t bins, const int32_t (*boxes)[4], int64_t count) {
    float mean = (float)(WIDEST(total)(features, frames * bins, 0) / (frames * bins));
    for (int64_t i = 0; i < count; i++) {
        int64_t first = greater(boxes[i][2], 0), stop = smaller(boxes[i][3], bins);
        for (int64_t t = greater(boxes[i][0], 0); t < smaller(boxes[i][1], frames); t++)
            for (int64_t m = first; m < stop; m++) features[t * bins + m] = mean;
    }
}
