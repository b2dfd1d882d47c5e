/* The FFT's passes: decimation in time, in place. Included once for each vector width. */
#include "wave_lanes.h"

TARGET AVFEED_INLINE Complex WIDE(sum)(Complex a, Complex b) { return (Complex){a.re + b.re, a.im + b.im}; }
TARGET AVFEED_INLINE Complex WIDE(difference)(Complex a, Complex b) { return (Complex){a.re - b.re, a.im - b.im}; }

/* Writes a - ib and a + ib. */
TARGET AVFEED_INLINE void WIDE(cross)(Complex a, Complex b, Complex *minus, Complex *plus) {
    *minus = (Complex){a.re + b.im, a.im - b.re};
    *plus = (Complex){a.re - b.im, a.im + b.re};
}

/* Input `i` of a butterfly, times its twiddle if the pass has any. */
TARGET AVFEED_INLINE Complex WIDE(input)(const Complex *data, ptrdiff_t stride, const float (*twiddles)[2], int i) {
    return twiddles && i ? WIDE(turn)(data[i * stride], twiddles[i - 1]) : data[i * stride];
}
#define INPUT(i) WIDE(input)(data, stride, twiddles, i)

TARGET AVFEED_INLINE void WIDE(dft4)(Complex a, Complex b, Complex c, Complex d, Complex *out, ptrdiff_t stride) {
    Complex even = WIDE(sum)(a, c), odd = WIDE(sum)(b, d);
    WIDE(cross)(WIDE(difference)(a, c), WIDE(difference)(b, d), out + stride, out + 3 * stride);
    out[0] = WIDE(sum)(even, odd), out[2 * stride] = WIDE(difference)(even, odd);
}

TARGET AVFEED_INLINE void WIDE(dft8)(Complex *data, ptrdiff_t stride, const float (*twiddles)[2]) {
    const float root = 0.70710678118654752f;
    Complex even[4], odd[4];
    WIDE(dft4)(INPUT(0), INPUT(2), INPUT(4), INPUT(6), even, 1);
    WIDE(dft4)(INPUT(1), INPUT(3), INPUT(5), INPUT(7), odd, 1);
    data[0] = WIDE(sum)(even[0], odd[0]), data[4 * stride] = WIDE(difference)(even[0], odd[0]);
    WIDE(cross)(even[2], odd[2], data + 2 * stride, data + 6 * stride);
    Floats re = odd[1].re + odd[1].im, im = odd[1].im - odd[1].re;
    data[stride] = (Complex){even[1].re + root * re, even[1].im + root * im};
    data[5 * stride] = (Complex){even[1].re - root * re, even[1].im - root * im};
    re = odd[3].im - odd[3].re, im = odd[3].re + odd[3].im;
    data[3 * stride] = (Complex){even[3].re + root * re, even[3].im - root * im};
    data[7 * stride] = (Complex){even[3].re - root * re, even[3].im + root * im};
}

/* Any odd radix, from the sums and differences of opposite inputs. `roots` are the radix's own. */
#define DFT_ODD(unrolling)                                                                         \
    Complex first = data[0], total = first, sums[radix / 2], gaps[radix / 2];                      \
    unrolling for (int i = 1; i <= radix / 2; i++) {                                               \
        Complex a = INPUT(i), b = INPUT(radix - i);                                                \
        sums[i - 1] = WIDE(sum)(a, b), gaps[i - 1] = WIDE(difference)(a, b);                       \
        total = WIDE(sum)(total, sums[i - 1]);                                                     \
    }                                                                                              \
    data[0] = total;                                                                               \
    unrolling for (int k = 1; k <= radix / 2; k++) {                                               \
        Complex cosines = first, sines = {gaps[0].re * roots[k][1], gaps[0].im * roots[k][1]};     \
        unrolling for (int i = 0, at = k; i < radix / 2; i++, at += at + k < radix ? k : k - radix) { \
            cosines.re += sums[i].re * roots[at][0], cosines.im += sums[i].im * roots[at][0];      \
            if (i) sines.re += gaps[i].re * roots[at][1], sines.im += gaps[i].im * roots[at][1];   \
        }                                                                                          \
        WIDE(cross)(cosines, sines, data + (radix - k) * stride, data + k * stride);               \
    }

/* `radix` is a constant, unless `is_large`. */
TARGET AVFEED_INLINE void WIDE(butterfly)(int radix, int is_large, const float (*roots)[2], Complex *data, ptrdiff_t stride,
                                          const float (*twiddles)[2]) {
    if (is_large) {
        DFT_ODD()
    } else if (radix == 8) {
        WIDE(dft8)(data, stride, twiddles);
    } else if (radix == 4) {
        WIDE(dft4)(INPUT(0), INPUT(1), INPUT(2), INPUT(3), data, stride);
    } else if (radix == 2) {
        Complex a = INPUT(0), b = INPUT(1);
        data[0] = WIDE(sum)(a, b), data[stride] = WIDE(difference)(a, b);
    } else {
        DFT_ODD(_Pragma("GCC unroll 5"))
    }
}
#undef DFT_ODD
#undef INPUT

/* Joins each `radix` neighbouring transforms of `stride` points into one. */
TARGET AVFEED_INLINE void WIDE(join)(const avfeed_fft *fft, int pass, int radix, int is_large, Complex *data, int count,
                                     ptrdiff_t stride) {
    float roots[AVFEED_FFT_MAX_RADIX][2];
    for (int i = 0; radix % 2 && i < radix; i++) memcpy(roots[i], fft->roots[2 * i * (fft->size / radix)], sizeof *roots);
    const float (*twiddles)[2] = fft->twiddles[pass];
    if (!twiddles) __builtin_unreachable();
    for (Complex *end = data + count; data < end; data += radix * stride) {
        WIDE(butterfly)(radix, is_large, roots, data, stride, NULL);
        for (ptrdiff_t j = 1; j < stride; j++) WIDE(butterfly)(radix, is_large, roots, data + j, stride, twiddles + j * (radix - 1));
    }
}

TARGET static void WIDE(run_pass)(const avfeed_fft *fft, int pass, Complex *data, int count, int stride) {
    switch (fft->radices[pass]) {
        case 2: return WIDE(join)(fft, pass, 2, 0, data, count, stride);
        case 3: return WIDE(join)(fft, pass, 3, 0, data, count, stride);
        case 4: return WIDE(join)(fft, pass, 4, 0, data, count, stride);
        case 5: return WIDE(join)(fft, pass, 5, 0, data, count, stride);
        case 7: return WIDE(join)(fft, pass, 7, 0, data, count, stride);
        case 8: return WIDE(join)(fft, pass, 8, 0, data, count, stride);
        case 11: return WIDE(join)(fft, pass, 11, 0, data, count, stride);
        default: return WIDE(join)(fft, pass, fft->radices[pass], 1, data, count, stride);
    }
}

/* Runs the first `passes` on `count` points. Depth first, so that the early ones stay in the first-level cache. */
TARGET static void WIDE(run_passes)(const avfeed_fft *fft, int passes, Complex *data, int count) {
    if (count * sizeof *data <= 24 << 10) {
        for (int pass = 0, stride = 1; pass < passes; stride *= fft->radices[pass++]) WIDE(run_pass)(fft, pass, data, count, stride);
        return;
    }
    int stride = count / fft->radices[passes - 1];
    for (int at = 0; at < count; at += stride) WIDE(run_passes)(fft, passes - 1, data + at, stride);
    WIDE(run_pass)(fft, passes - 1, data, count, stride);
}

TARGET void WIDE(avfeed_fft)(const avfeed_fft *fft, void *data) { WIDE(run_passes)(fft, fft->passes, data, fft->size); }
