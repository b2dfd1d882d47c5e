/* The log-mel of LANES consecutive frames at once, a frame in each lane. Included once for each width.

   The real 400-point DFT is split as 16 x 25. The factors are coprime, so no twiddles lie between them: sample
   (25 a + 16 b) mod 400 is input a of the b-th real 16-point DFT, and bin k is output k mod 25 of the 25-point DFT
   over those DFTs' outputs k mod 16. Only outputs 0..8 are needed; the rest mirror them. */
#include "wave_lanes.h"

#define Complex WIDE(Complex)
typedef struct {
    Floats re, im;
} Complex;

TARGET AVFEED_INLINE Complex WIDE(turn)(Complex x, float re, float im) {
    return (Complex){x.re * re - x.im * im, x.re * im + x.im * re};
}

/* Transposes four samples of each frame into four vectors. */
TARGET AVFEED_INLINE void WIDE(gather)(const float *samples, Floats out[4]) {
#if LANES == 8
    __m256 r[4];
    for (int i = 0; i < 4; i++)
        r[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(samples + i * HOP)),
                                    _mm_loadu_ps(samples + (i + 4) * HOP), 1);
    __m256 a = _mm256_unpacklo_ps(r[0], r[1]), b = _mm256_unpacklo_ps(r[2], r[3]);
    __m256 c = _mm256_unpackhi_ps(r[0], r[1]), d = _mm256_unpackhi_ps(r[2], r[3]);
    out[0] = _mm256_shuffle_ps(a, b, 0x44), out[1] = _mm256_shuffle_ps(a, b, 0xEE);
    out[2] = _mm256_shuffle_ps(c, d, 0x44), out[3] = _mm256_shuffle_ps(c, d, 0xEE);
#else
    Floats r[4];
    for (int i = 0; i < 4; i++) r[i] = WIDE(load)(samples + i * HOP);
    Floats a = SHUFFLE(r[0], r[1], 0, 4, 1, 5), b = SHUFFLE(r[2], r[3], 0, 4, 1, 5);
    Floats c = SHUFFLE(r[0], r[1], 2, 6, 3, 7), d = SHUFFLE(r[2], r[3], 2, 6, 3, 7);
    out[0] = SHUFFLE(a, b, 0, 1, 4, 5), out[1] = SHUFFLE(a, b, 2, 3, 6, 7);
    out[2] = SHUFFLE(c, d, 0, 1, 4, 5), out[3] = SHUFFLE(c, d, 2, 3, 6, 7);
#endif
}

/* Outputs 0..4 of the DFT of x[0], x[2], ..., x[14]. The first and last are real, and share out[0]. */
TARGET AVFEED_INLINE void WIDE(real_dft8)(const Floats *x, Complex out[4]) {
    const float root = 0.70710678118654752f;
    Floats s0 = x[0] + x[8], d0 = x[0] - x[8], s2 = x[4] + x[12], d2 = x[4] - x[12];
    Floats s1 = x[2] + x[10], d1 = x[2] - x[10], s3 = x[6] + x[14], d3 = x[14] - x[6];
    Floats even = s0 + s2, odd = s1 + s3, re = d1 + d3, im = d3 - d1;
    out[0] = (Complex){even + odd, even - odd};
    out[1] = (Complex){d0 + root * re, root * im - d2};
    out[2] = (Complex){s0 - s2, s3 - s1};
    out[3] = (Complex){d0 - root * re, root * im + d2};
}

/* Replaces 16 reals by outputs 0..8 of their DFT. Outputs 0 and 8 are real, and share the first place. */
TARGET AVFEED_INLINE void WIDE(real_dft16)(Complex *data) {
    static const float cosines[4] = {1, 0.92387953251128676f, 0.70710678118654752f, 0.38268343236508977f};
    Complex even[4], odd[4];
    WIDE(real_dft8)((Floats *)data, even);
    WIDE(real_dft8)((Floats *)data + 1, odd);
    data[0] = (Complex){even[0].re + odd[0].re, even[0].re - odd[0].re};
    data[4] = (Complex){even[0].im, -odd[0].im};
    for (int k = 1; k < 4; k++) {
        Complex turned = WIDE(turn)(odd[k], cosines[k], -cosines[4 - k]);
        data[k] = (Complex){even[k].re + turned.re, even[k].im + turned.im};
        data[8 - k] = (Complex){even[k].re - turned.re, turned.im - even[k].im};
    }
}

TARGET AVFEED_INLINE void WIDE(dft5)(const Complex *x, int stride, Complex out[5]) {
    const float spread = 0.55901699437494742f, sine = 0.95105651629515357f, ratio = 0.61803398874989485f;
    Floats near[2], far[2], near_sine[2], far_sine[2], total[2];
    for (int part = 0; part < 2; part++) {
        const Floats *v = (const Floats *)x + part;
        Floats s1 = v[2 * stride] + v[8 * stride], d1 = v[2 * stride] - v[8 * stride];
        Floats s2 = v[4 * stride] + v[6 * stride], d2 = v[4 * stride] - v[6 * stride];
        Floats sum = s1 + s2, gap = s1 - s2, middle = v[0] - 0.25f * sum;
        total[part] = v[0] + sum;
        near[part] = middle + spread * gap, far[part] = middle - spread * gap;
        near_sine[part] = d1 + ratio * d2, far_sine[part] = ratio * d1 - d2;
    }
    out[0] = (Complex){total[0], total[1]};
    out[1] = (Complex){near[0] + sine * near_sine[1], near[1] - sine * near_sine[0]};
    out[4] = (Complex){near[0] - sine * near_sine[1], near[1] + sine * near_sine[0]};
    out[2] = (Complex){far[0] + sine * far_sine[1], far[1] - sine * far_sine[0]};
    out[3] = (Complex){far[0] - sine * far_sine[1], far[1] + sine * far_sine[0]};
}

/* The first half of a 25-point DFT of x[0], x[8], ...; dft5(half + j, 5) then gives outputs j, j + 5, ... */
TARGET AVFEED_INLINE void WIDE(start_dft25)(const Complex *x, Complex half[25]) {
    WIDE(dft5)(x, 40, half);
    for (int i = 1; i < 5; i++) {
        Complex five[5];
        WIDE(dft5)(x + 8 * i, 40, five);
        half[5 * i] = five[0];
        for (int j = 1; j < 5; j++) half[5 * i + j] = WIDE(turn)(five[j], tables.turns[i * j][0], tables.turns[i * j][1]);
    }
}

TARGET AVFEED_INLINE void WIDE(power_spectrum)(const float *samples, Floats power[BINS]) {
    Complex data[N_FFT / 2], half[25], five[5], both[25];
    for (int n = 0; n < N_FFT; n += 4) {
        Floats four[4];
        WIDE(gather)(samples + n, four);
        for (int i = 0; i < 4; i++) ((Floats *)data)[tables.places[n + i]] = four[i] * tables.window[n + i];
    }
    for (int b = 0; b < 25; b++) WIDE(real_dft16)(data + 8 * b);
    for (int k = 1; k < 8; k++) {
        WIDE(start_dft25)(data + k, half);
        for (int j = 0; j < 5; j++) {
            WIDE(dft5)(half + j, 5, five);
            for (int i = 0; i < 5; i++) power[tables.bins[k][j + 5 * i]] = five[i].re * five[i].re + five[i].im * five[i].im;
        }
    }
    /* The two real sequences go through one DFT, and are told apart by symmetry. */
    WIDE(start_dft25)(data, half);
    for (int j = 0; j < 5; j++) {
        WIDE(dft5)(half + j, 5, five);
        for (int i = 0; i < 5; i++) both[j + 5 * i] = five[i];
    }
    for (int k = 0; k <= 12; k++) {
        Complex x = both[k], y = both[k ? 25 - k : 0];
        Floats a = x.re + y.re, b = x.im - y.im, c = x.im + y.im, d = x.re - y.re;
        power[tables.bins[0][k]] = 0.25f * (a * a + b * b);
        power[tables.bins[8][k]] = 0.25f * (c * c + d * d);
    }
}

/* log10(x) / 4 + 1, to 2e-7. Zero gives a value far below any floor. */
TARGET AVFEED_INLINE Floats WIDE(scaled_log)(Floats x) {
    Ints exponent = ((Ints)x - 0x3F3504F3) >> 23; /* Leaves a mantissa between sqrt(1/2) and sqrt(2). */
    Floats m = (Floats)((Ints)x - exponent * (1 << 23));
    Floats s = (m - 1.0f) / (m + 1.0f), s2 = s * s;
    const float unit = 0.21714724095162591f; /* 2 / (4 ln 10) */
    Floats series = s * (unit + s2 * (unit * 0.33328f + s2 * (unit * 0.20606f)));
    return __builtin_convertvector(exponent, Floats) * 0.07525749891599530f + 1.0f + series;
}

/* Writes one clip's `[num_mels, FRAMES]`. `scratch` is aligned, and has MAX_PITCH floats for each mel. */
TARGET static void WIDE(log_mel)(Wave wave, Filters filters, float *scratch, float *out) {
    int active = (wave.size + N_FFT / 2 + HOP - 1) / HOP;
    active = active < FRAMES ? (active + LANES - 1) / LANES * LANES : FRAMES;
    int pitch = (active / 8 | 1) * 8 + 16; /* Odd in cache lines or halves, so that rows do not share cache sets. */
    Floats peak = WIDE(splat)(SILENCE);
    for (int t = 0; t < active; t += LANES) {
        float edge[SPAN(LANES)];
        Floats power[BINS];
        int first = t * HOP - N_FFT / 2;
        const float *samples = edge;
        if (first < 0 || first + SPAN(LANES) > wave.size)
            copy_with_padding(wave, first, SPAN(LANES), edge);
        else if (wave.is_pcm)
            for (int i = 0; i < SPAN(LANES); i += LANES) {
                Floats x = WIDE(load_pcm)((const int16_t *)wave.samples + first + i) * (1.0f / 32768);
                memcpy(edge + i, &x, sizeof x);
            }
        else
            samples = (const float *)wave.samples + first;
        /* The transform reads eight addresses at once, a pattern that the hardware prefetcher misses. */
        const char *next = (const char *)wave.samples + (ptrdiff_t)(first + SPAN(LANES)) * (wave.is_pcm ? 2 : 4);
        for (int i = 0; i < LANES * HOP * (wave.is_pcm ? 2 : 4); i += 64) __builtin_prefetch(next + i);
        WIDE(power_spectrum)(samples, power);
        const float *weight = filters.weights;
        for (int m = 0; m < filters.count; m++) {
            const Floats *bin = power + filters.bands[m][0];
            Floats sum = {0};
            for (int left = filters.bands[m][1]; left > 0; left--) sum += *bin++ * *weight++;
            Floats value = WIDE(scaled_log)(sum);
            peak = WIDE(larger)(value, peak);
            *(Floats *)(scratch + m * pitch + t) = value;
        }
    }
    float lowest = SILENCE;
    for (int i = 0; i < LANES; i++)
        if (peak[i] - RANGE > lowest) lowest = peak[i] - RANGE;
    Floats floor = WIDE(splat)(lowest);
    int aligned = (uintptr_t)out % sizeof floor == 0;
    for (int m = 0; m < filters.count; m++, out += FRAMES, scratch += pitch)
        for (int t = 0; t < FRAMES; t += LANES) {
            Floats value = t < active ? WIDE(larger)(*(Floats *)(scratch + t), floor) : floor;
            if (aligned)
                WIDE(stream)(out + t, value);
            else
                memcpy(out + t, &value, sizeof value);
        }
    WIDE(finish_streams)();
}

#undef Complex
