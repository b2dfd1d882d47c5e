/* The loops of augment.c. Included once for each vector width. */
#include "wave_lanes.h"

TARGET static void WIDE(copy_scaled)(const float *from, int64_t count, float gain, float *to) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) WIDE(store)(to + i, WIDE(load)(from + i) * gain);
    for (; i < count; i++) to[i] = from[i] * gain;
}

TARGET static void WIDE(add_scaled)(const float *restrict from, int64_t count, float gain, float *restrict to) {
    for (int64_t i = 0; i < count; i++) to[i] += from[i] * gain;
}

/* The sum of the values, or of their squares. Short runs are summed as floats, and those sums as doubles. */
TARGET static double WIDE(total)(const float *values, int64_t count, int squared) {
    double total = 0;
    int64_t i = 0;
    for (; i + 64 * LANES <= count; i += 64 * LANES) {
        Floats sums[4] = {{0}};
        for (int j = 0; j < 64; j += 4)
            for (int k = 0; k < 4; k++) {
                Floats x = WIDE(load)(values + i + (j + k) * LANES);
                if (squared) sums[k] += x * x;
                else sums[k] += x;
            }
        Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        double run = 0;
        for (int l = 0; l < LANES; l++) run += sum[l];
        total += run;
    }
    for (; i < count; i++) total += squared ? (double)values[i] * values[i] : values[i];
    return total;
}

/* The largest value, or magnitude. */
TARGET static float WIDE(highest)(const float *values, int64_t count, int absolute) {
    Floats peaks = WIDE(splat)(absolute ? 0 : -INFINITY);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        peaks = WIDE(larger)((Floats)((Ints)WIDE(load)(values + i) & (absolute ? INT32_MAX : -1)), peaks);
    float peak = peaks[0];
    for (int l = 1; l < LANES; l++) peak = fmaxf(peak, peaks[l]);
    for (; i < count; i++) peak = fmaxf(peak, absolute ? fabsf(values[i]) : values[i]);
    return peak;
}

/* Resizes `count` frames to `wanted`, by cubic convolution with a = -0.75 and with frames' centres aligned. */
TARGET static void WIDE(stretch)(const float *from, int64_t count, int64_t bins, float *restrict to, int64_t wanted) {
    for (int64_t t = 0; t < wanted; t++, to += bins) {
        double place = (t + 0.5) * count / wanted - 0.5, before = floor(place);
        float x = (float)(place - before), y = 1 - x;
        float w0 = -0.75f * x * y * y, w1 = (1.25f * x - 2.25f) * x * x + 1, w3 = -0.75f * y * x * x, w2 = 1 - w0 - w1 - w3;
        const float *rows[4];
        for (int i = 0; i < 4; i++) rows[i] = from + smaller(greater((int64_t)before - 1 + i, 0), count - 1) * bins;
        for (int64_t m = 0; m < bins; m++) to[m] = w0 * rows[0][m] + w1 * rows[1][m] + w2 * rows[2][m] + w3 * rows[3][m];
    }
}

/* ---- Convolution, by overlap-save ----

   Lane l holds samples l, LANES + l, 2 LANES + l, ... of a block, so nothing is transposed, and two blocks go through
   together as real and imaginary parts. Output lane l is then the sum over j of input lane j convolved with the
   response's lane l - j; where that is negative, with lane LANES + l - j, delayed by one. */

/* The FFT that does the least work, among 1, 3 or 5 times a power of two. */
static const avfeed_fft *WIDE(cheapest_fft)(int64_t count, int64_t lead) {
    int64_t best = 0;
    double least = INFINITY;
    for (int64_t power = 16; 8 * power <= AVFEED_FFT_MAX_SIZE; power *= 2)
        for (int64_t size = 4 * power; size <= 6 * power; size += power) {
            int64_t hop = (size - lead) * LANES, pairs = hop > 0 ? (count + 2 * hop - 1) / (2 * hop) : 0;
            double work = (3.0 * pairs + 1) * size * pow(size, 0.25); /* Large ones leave the cache. */
            if (pairs && work < least) least = work, best = size;
        }
    return avfeed_fft_plan(best);
}

TARGET AVFEED_INLINE void WIDE(multiply_spectra)(const avfeed_fft *fft, const Complex *signal, const Complex *response, Complex *inverse) {
    enum { TILE = 16 }; /* A load that straddles two recent stores stalls, so a tile is stored before any of it is loaded. */
    for (ptrdiff_t first = 0; first < fft->size; first += TILE) {
        Floats re[TILE][2], im[TILE][2];
        for (int i = 0; i < TILE; i++) {
            Complex plain = response[first + i], delayed = WIDE(turn)(plain, fft->roots[2 * (first + i)]);
            re[i][0] = delayed.re, re[i][1] = plain.re, im[i][0] = delayed.im, im[i][1] = plain.im;
        }
        for (int i = 0; i < TILE; i++) {
            const float *x = (const float *)(signal + first + i);
            Floats re_re = {0}, im_im = {0}, re_im = {0}, im_re = {0};
            for (int j = 0; j < LANES; j++) {
                Floats h_re = WIDE(load)((float *)re[i] + LANES - j), h_im = WIDE(load)((float *)im[i] + LANES - j);
                re_re += x[j] * h_re, im_im += x[LANES + j] * h_im, re_im += x[j] * h_im, im_re += x[LANES + j] * h_re;
            }
            inverse[fft->places[first + i]] = (Complex){re_im + im_re, re_re - im_im};
        }
    }
}

/* Returns samples [shift, shift + count) of the convolution, times some constant. They lie in `scratch`; NULL if that fails. */
TARGET static const float *WIDE(convolve)(const float *samples, int64_t count, const float *taps, int64_t num_taps, int64_t shift,
                                          avfeed_scratch *scratch) {
    const int64_t lead = (num_taps - 1 + LANES - 1) / LANES; /* vectors of a block that wrap around, and are dropped */
    const avfeed_fft *fft = WIDE(cheapest_fft)(count, lead);
    if (!fft) return NULL;
    const int32_t *places = fft->places;
    const int size = fft->size;
    const int64_t block = (int64_t)size * LANES, hop = block - lead * LANES;
    Complex *response = avfeed_reserve(scratch, 3 * size * sizeof(Complex) + (count + 2 * block) * sizeof(float));
    if (!response) return NULL;
    Complex *signal = response + size, *inverse = signal + size;
    float *out = (float *)(inverse + size), *spare = (float *)inverse;
    taps = zero_extended(taps, num_taps, 0, block, spare);
    for (ptrdiff_t n = 0; n < size; n++) response[places[n]] = (Complex){WIDE(load)(taps + n * LANES) * (1.0f / size), {0}};
    WIDE(avfeed_fft)(fft, response);
    for (int64_t done = 0; done < count; done += 2 * hop) {
        const float *from = zero_extended(samples, count, done + shift - lead * LANES, hop + block, spare);
        for (ptrdiff_t n = 0; n < size; n++) signal[places[n]] = (Complex){WIDE(load)(from + n * LANES), WIDE(load)(from + hop + n * LANES)};
        WIDE(avfeed_fft)(fft, signal);
        WIDE(multiply_spectra)(fft, signal, response, inverse);
        WIDE(avfeed_fft)(fft, inverse);
        Floats *to = (Floats *)(out + done);
        for (int64_t n = lead; n < size; n++, to++) to[0] = inverse[n].im, to[hop / LANES] = inverse[n].re;
    }
    return out;
}
