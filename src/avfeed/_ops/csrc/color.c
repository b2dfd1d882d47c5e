/* Colour jitter and grey. The loops are plain, for the compiler to vectorise once for each instruction set. */
#include <math.h>
#include <string.h>

#include "pixel.h"

enum { CHUNK = 256 };     /* pixels that go through all adjustments together, in the first-level cache */
enum { GREY_STEPS = 1024 }; /* a level's fractions in the sum for the mean: integers add up alike in any order */

typedef float chunk[3][CHUNK];

AVFEED_INLINE float lesser(float a, float b) { return a < b ? a : b; }
AVFEED_INLINE float greater(float a, float b) { return a > b ? a : b; }
AVFEED_INLINE float within(float x, float low, float high) { return lesser(greater(x, low), high); }
AVFEED_INLINE float grey_at(chunk v, int x) { return 0.2989f * v[0][x] + 0.587f * v[1][x] + 0.114f * v[2][x]; }

/* `white` is 255. As a constant it would turn the clamps into branches, which do not vectorise. */
AVFEED_INLINE void scale(chunk v, int channels, int count, float factor, float offset, float white) {
    for (int c = 0; c < channels; c++)
        for (int x = 0; x < count; x++) v[c][x] = within(v[c][x] * factor + offset, white - white, white);
}

AVFEED_INLINE void saturate(chunk v, int count, float factor, float white) {
    for (int x = 0; x < count; x++) {
        const float offset = grey_at(v, x) * (1 - factor);
        for (int c = 0; c < 3; c++) v[c][x] = within(v[c][x] * factor + offset, white - white, white);
    }
}

/* Hue is an angle on a hexagon, here in units that make each side as long as the pixel's chroma, so that nothing is
 * divided. A channel is highest within one side of its own corner, and lowest beyond two. */
AVFEED_INLINE void turn_hue(chunk v, int count, float turns) {
    const float sides = 6 * (turns - floorf(turns));
    for (int x = 0; x < count; x++) {
        const float r = v[0][x], g = v[1][x], b = v[2][x];
        const float high = greater(greater(r, g), b), low = lesser(lesser(r, g), b), chroma = high - low;
        const float corner = r == high ? 0 : g == high ? 2 : 4;
        const float ahead = r == high ? g : g == high ? b : r, behind = r == high ? b : g == high ? r : g;
        const float hue = ahead - behind + (corner + sides) * chroma;
        for (int c = 0; c < 3; c++) {
            /* The hue is less than two turns, so the corner is met in the first or in the second. */
            const float first = fabsf(hue - 2 * c * chroma), second = fabsf(first - 6 * chroma);
            const float distance = lesser(lesser(first, second), 6 * chroma - second);
            v[c][x] = within(high + chroma - distance, low, high);
        }
    }
}

/* Apply the first `steps` adjustments. With `out`, write the result; without, return its mean grey level. */
AVFEED_INLINE float pass(const avfeed_planes *in, const avfeed_planes *out, const avfeed_adjustment *adjustments,
                         int steps, float mean, float white) {
    chunk v __attribute__((aligned(64)));
    const int channels = in->channels;
    int64_t total = 0;
    for (ptrdiff_t row = 0; row < in->height; row++)
        for (ptrdiff_t left = 0; left < in->width; left += CHUNK) {
            const int count = in->width - left < CHUNK ? (int)(in->width - left) : CHUNK;
            for (int c = 0; c < channels; c++) {
                const uint8_t *restrict levels = avfeed_row(in, c, row) + left;
                for (int x = 0; x < count; x++) v[c][x] = levels[x];
            }
            for (int step = 0; step < steps; step++) {
                const int kind = adjustments[step].kind;
                const float factor = adjustments[step].factor;
                if (kind == AVFEED_BRIGHTNESS || kind == AVFEED_CONTRAST)
                    scale(v, channels, count, factor, kind == AVFEED_CONTRAST ? mean * (1 - factor) : 0, white);
                else if (channels == 3 && kind == AVFEED_SATURATION) saturate(v, count, factor, white);
                else if (channels == 3) turn_hue(v, count, factor);
            }
            if (out) {
                for (int c = 0; c < channels; c++) {
                    uint8_t *restrict levels = avfeed_row(out, c, row) + left;
                    for (int x = 0; x < count; x++) levels[x] = (uint8_t)(int32_t)(v[c][x] + 0.5f);
                }
                continue;
            }
            int32_t sum = 0;
            if (channels == 3)
                for (int x = 0; x < count; x++) sum += (int32_t)(grey_at(v, x) * GREY_STEPS + 0.5f);
            else
                for (int x = 0; x < count; x++) sum += (int32_t)(v[0][x] * GREY_STEPS + 0.5f);
            total += sum;
        }
    return (float)((double)total / GREY_STEPS / (double)(in->height * in->width));
}

/* Contrast needs the mean of what comes before it. Computing that twice is cheaper than keeping a frame of floats. */
AVFEED_INLINE void jitter(const avfeed_planes *in, const avfeed_planes *out, const avfeed_adjustment *adjustments,
                          int steps) {
    const volatile float white = 255;
    float mean = 0;
    for (int step = 0; step < steps; step++)
        if (adjustments[step].kind == AVFEED_CONTRAST) mean = pass(in, NULL, adjustments, step, 0, white);
    pass(in, out, adjustments, steps, mean, white);
}

AVFEED_INLINE void grey(const avfeed_planes *in, const avfeed_planes *out) {
    uint8_t levels[CHUNK]; /* `out` may be `in` */
    for (ptrdiff_t row = 0; row < in->height; row++)
        for (ptrdiff_t left = 0; left < in->width; left += CHUNK) {
            const int count = in->width - left < CHUNK ? (int)(in->width - left) : CHUNK;
            const uint8_t *r = avfeed_row(in, 0, row) + left, *g = avfeed_row(in, 1, row) + left;
            const uint8_t *b = avfeed_row(in, 2, row) + left;
            for (int x = 0; x < count; x++) levels[x] = (uint8_t)((19589 * r[x] + 38470 * g[x] + 7471 * b[x] + 32768) >> 16);
            for (int c = 0; c < out->channels; c++) memmove(avfeed_row(out, c, row) + left, levels, (size_t)count);
        }
}

#ifdef AVFEED_X86
AVFEED_AVX2 static void jitter_avx2(const avfeed_planes *in, const avfeed_planes *out,
                                    const avfeed_adjustment *adjustments, int steps) {
    jitter(in, out, adjustments, steps);
}

AVFEED_AVX2 static void grey_avx2(const avfeed_planes *in, const avfeed_planes *out) { grey(in, out); }
#endif

void avfeed_jitter(const avfeed_planes *in, const avfeed_planes *out, const avfeed_adjustment *adjustments, int steps) {
#ifdef AVFEED_X86
    if (avfeed_avx2) return jitter_avx2(in, out, adjustments, steps);
#endif
    jitter(in, out, adjustments, steps);
}

void avfeed_grey(const avfeed_planes *in, const avfeed_planes *out) {
#ifdef AVFEED_X86
    if (avfeed_avx2) return grey_avx2(in, out);
#endif
    grey(in, out);
}
