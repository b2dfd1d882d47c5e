/* Resamples 2 * LANES consecutive blocks at once: the filter is real, so the imaginary parts carry blocks too.
   Included once for each vector width. */
#include "wave_lanes.h"

/* Sample n of a block goes to `places[n]`. It reads up to three samples past the last block. */
TARGET AVFEED_INLINE void WIDE(load_blocks)(const float *samples, ptrdiff_t hop, const int32_t *places, int size, Complex *data) {
    for (ptrdiff_t n = 0; n < size; n += 4) {
        Floats re[4], im[4];
        WIDE(gather)(samples + n, hop, re);
        WIDE(gather)(samples + LANES * hop + n, hop, im);
        if (n + 4 <= size)
            for (int i = 0; i < 4; i++) data[places[n + i]] = (Complex){re[i], im[i]};
        else
            for (int i = 0; n + i < size; i++) data[places[n + i]] = (Complex){re[i], im[i]};
    }
}

/* Writes `count` points of each block, from an inverse transform, whose parts are swapped. */
TARGET AVFEED_INLINE void WIDE(store_blocks)(const Complex *data, int count, float *out, ptrdiff_t hop) {
    ptrdiff_t n = 0;
    for (; n + 4 <= count; n += 4) {
        WIDE(scatter)((Floats[]){data[n].im, data[n + 1].im, data[n + 2].im, data[n + 3].im}, out + n, hop);
        WIDE(scatter)((Floats[]){data[n].re, data[n + 1].re, data[n + 2].re, data[n + 3].re}, out + LANES * hop + n, hop);
    }
    for (; n < count; n++)
        for (int l = 0; l < LANES; l++) out[l * hop + n] = data[n].im[l], out[(LANES + l) * hop + n] = data[n].re[l];
}

TARGET AVFEED_INLINE void WIDE(filter_spectrum)(const avfeed_resampler *r, const Complex *spectrum, Complex *inverse) {
    const int32_t *places = r->out->places;
    const int size_in = r->in->size, size_out = r->out->size, count = r->num_gains;
    for (ptrdiff_t k = 0; k < count; k++) {
        Complex positive = spectrum[k], negative = spectrum[k ? size_in - k : 0];
        float gain = r->gains[k];
        inverse[places[k]] = (Complex){positive.im * gain, positive.re * gain};
        inverse[places[size_out - k]] = (Complex){negative.im * gain, negative.re * gain};
    }
    for (ptrdiff_t k = count; k <= size_out - count; k++) inverse[places[k]] = (Complex){{0}, {0}};
}

TARGET static int WIDE(resample)(const avfeed_resampler *r, const float *samples, int64_t first, int64_t size, float *out,
                                 int64_t start, int64_t count, avfeed_scratch *scratch) {
    const int size_in = r->in->size, size_out = r->out->size;
    const int64_t span = (2 * LANES - 1) * r->hop_in + size_in + 3, yield = 2 * LANES * r->hop_out;
    Complex *spectrum = avfeed_reserve(scratch, (size_in + size_out) * sizeof(Complex) + greater(span, yield) * sizeof(float));
    if (!spectrum) return 0;
    Complex *inverse = spectrum + size_in;
    float *spare = (float *)(inverse + size_out);
    /* A block may begin between two points that both rates have. The transforms are circular, so it is rotated to put
       such a point, `steps` into the signal, at index 0. */
    int64_t steps = start / r->step_out, from, unused;
    avfeed_resampler_reach(r, start, count, &from, &unused);
    const int32_t *places = r->in->places + (from - steps * r->step_in + size_in) % size_in;
    const Complex *wanted = inverse + (start - steps * r->step_out);
    for (int64_t done = 0; done < count; done += yield, from += 2 * LANES * r->hop_in) {
        WIDE(load_blocks)(zero_extended(samples, size, from - first, span, spare), r->hop_in, places, size_in, spectrum);
        WIDE(avfeed_fft)(r->in, spectrum);
        WIDE(filter_spectrum)(r, spectrum, inverse);
        WIDE(avfeed_fft)(r->out, inverse);
        float *to = done + yield <= count ? out + done : spare;
        WIDE(store_blocks)(wanted, (int)r->hop_out, to, r->hop_out);
        if (to == spare) memcpy(out + done, spare, (count - done) * sizeof *out);
    }
    return 1;
}
