/* Separable resizing in float32, a band of eight output rows at a time.
 *
 * The vertical pass blends whole input rows. The band is then transposed, so that the horizontal pass also
 * multiplies whole vectors, one column of the band each, by one weight. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "pixel.h"

enum { BAND = 8 };

static void blend_rows(const uint8_t *restrict in, ptrdiff_t stride, const float *weights, ptrdiff_t taps,
                       float *restrict out, ptrdiff_t width) {
    memset(out, 0, (size_t)width * sizeof *out);
    ptrdiff_t t = 0;
    for (; t + 2 <= taps; t += 2, in += 2 * stride)
        for (ptrdiff_t x = 0; x < width; x++) out[x] += weights[t] * in[x] + weights[t + 1] * in[x + stride];
    if (t < taps)
        for (ptrdiff_t x = 0; x < width; x++) out[x] += weights[t] * in[x];
}

/* `band` holds BAND rows of `pitch` floats, from input column `left` on. `transposed` is scratch of the same size. */
static void blend_columns(const float *restrict band, float *restrict transposed, ptrdiff_t pitch, ptrdiff_t left,
                          const avfeed_taps *columns, uint8_t *const rows[BAND]) {
    typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
    for (ptrdiff_t x = 0; x < pitch; x++)
        for (int row = 0; row < BAND; row++) transposed[x * BAND + row] = band[row * pitch + x];
    for (ptrdiff_t x = 0; x < columns->count; x++) {
        const four *in = (const four *)(transposed + (columns->first[x] - left) * BAND);
        const float *weights = columns->weights + x * columns->width;
        four sums[2] = {{0}, {0}};
        for (ptrdiff_t t = 0; t < columns->width; t++)
            sums[0] += in[2 * t] * weights[t], sums[1] += in[2 * t + 1] * weights[t];
        for (int row = 0; row < BAND; row++) {
            /* Adding 1.5 * 2^23 leaves no bits for a fraction, which rounds halves to even. */
            int32_t level = (int32_t)(sums[row / 4][row % 4] + 12582912.0f) - 12582912;
            rows[row][x] = (uint8_t)(level < 0 ? 0 : level > 255 ? 255 : level);
        }
    }
}

#ifdef AVFEED_X86
#include <immintrin.h>

AVFEED_AVX2 AVFEED_INLINE void blend_32s(const uint8_t *in, ptrdiff_t stride, const float *restrict weights,
                                         ptrdiff_t taps, float *restrict out, ptrdiff_t width) {
    for (ptrdiff_t x = 0; x < width; x += 32) {
        ptrdiff_t at = x + 32 > width ? width - 32 : x;
        __m256 sums[4] = {{0}, {0}, {0}, {0}};
        const uint8_t *row = in + at;
        for (ptrdiff_t t = 0; t < taps; t++, row += stride)
            for (int i = 0; i < 4; i++) {
                __m256i levels = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(row + 8 * i)));
                sums[i] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(levels), _mm256_set1_ps(weights[t]), sums[i]);
            }
        for (int i = 0; i < 4; i++) _mm256_storeu_ps(out + at + 8 * i, sums[i]);
    }
}

/* Needs a width of 32 or more. */
AVFEED_AVX2 static void blend_rows_avx2(const uint8_t *in, ptrdiff_t stride, const float *weights, ptrdiff_t taps,
                                        float *out, ptrdiff_t width) {
    if (taps == 4) blend_32s(in, stride, weights, 4, out, width);
    else blend_32s(in, stride, weights, taps, out, width);
}

/* Transposes the 4 x 4 block in each half of four vectors. */
AVFEED_AVX2 AVFEED_INLINE void turn_halves(__m256 v[4]) {
    __m256 a = _mm256_unpacklo_ps(v[0], v[1]), b = _mm256_unpackhi_ps(v[0], v[1]);
    __m256 c = _mm256_unpacklo_ps(v[2], v[3]), d = _mm256_unpackhi_ps(v[2], v[3]);
    v[0] = _mm256_shuffle_ps(a, c, 0x44), v[1] = _mm256_shuffle_ps(a, c, 0xEE);
    v[2] = _mm256_shuffle_ps(b, d, 0x44), v[3] = _mm256_shuffle_ps(b, d, 0xEE);
}

/* Needs 8 or more output columns. `taps` is their width, apart so that the usual ones can be constants. */
AVFEED_AVX2 AVFEED_INLINE void blend_transposed(const float *transposed, ptrdiff_t left, const avfeed_taps *columns,
                                                ptrdiff_t taps, uint8_t *const rows[BAND]) {
    const ptrdiff_t count = columns->count;
    const int32_t *const first = columns->first;
    const float *const all_weights = columns->weights;
    const __m256i by_row = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    for (ptrdiff_t x = 0; x < count; x += 8) {
        const ptrdiff_t at = x + 8 > count ? count - 8 : x;
        __m256i halves[2];
#pragma GCC unroll 2
        for (int half = 0; half < 2; half++) {
            const float *in[4], *weights = all_weights + (at + 4 * half) * taps;
            __m256 sums[4];
            for (int i = 0; i < 4; i++) {
                in[i] = transposed + (first[at + 4 * half + i] - left) * BAND;
                sums[i] = _mm256_mul_ps(_mm256_loadu_ps(in[i]), _mm256_set1_ps(weights[i * taps]));
            }
            for (ptrdiff_t t = 1; t < taps; t++)
                for (int i = 0; i < 4; i++)
                    sums[i] = _mm256_fmadd_ps(_mm256_loadu_ps(in[i] + t * BAND), _mm256_set1_ps(weights[i * taps + t]), sums[i]);
            __m256i a = _mm256_packs_epi32(_mm256_cvtps_epi32(sums[0]), _mm256_cvtps_epi32(sums[1]));
            __m256i b = _mm256_packs_epi32(_mm256_cvtps_epi32(sums[2]), _mm256_cvtps_epi32(sums[3]));
            halves[half] = _mm256_shuffle_epi8(_mm256_packus_epi16(a, b), by_row);
        }
        /* The eight levels of each row: rows 0, 1, 4 and 5 in one vector, and 2, 3, 6 and 7 in the other. */
        const __m256i quads[2] = {_mm256_unpacklo_epi32(halves[0], halves[1]), _mm256_unpackhi_epi32(halves[0], halves[1])};
        for (int i = 0; i < 4; i++) {
            const __m128i pair = i < 2 ? _mm256_castsi256_si128(quads[i]) : _mm256_extracti128_si256(quads[i - 2], 1);
            _mm_storel_epi64((__m128i *)(rows[2 * i] + at), pair);
            _mm_storel_epi64((__m128i *)(rows[2 * i + 1] + at), _mm_unpackhi_epi64(pair, pair));
        }
    }
}

AVFEED_AVX2 static void blend_columns_avx2(const float *band, float *transposed, ptrdiff_t pitch, ptrdiff_t left,
                                           const avfeed_taps *columns, uint8_t *const rows[BAND]) {
    for (ptrdiff_t x = 0; x < pitch; x += 4) {
        __m256 v[4];
        for (int i = 0; i < 4; i++)
            v[i] = _mm256_setr_m128(_mm_loadu_ps(band + i * pitch + x), _mm_loadu_ps(band + (i + 4) * pitch + x));
        turn_halves(v);
        for (int i = 0; i < 4; i++) _mm256_storeu_ps(transposed + (x + i) * BAND, v[i]);
    }
    if (columns->width == 4) blend_transposed(transposed, left, columns, 4, rows);
    else if (columns->width == 5) blend_transposed(transposed, left, columns, 5, rows);
    else blend_transposed(transposed, left, columns, columns->width, rows);
}
#endif

int avfeed_bicubic_taps(int32_t *first, float *weights, ptrdiff_t count, ptrdiff_t width, ptrdiff_t length, double scale,
                        double skipped, int reverse) {
    double *exact = malloc((size_t)width * sizeof *exact);
    if (!exact) return -1;
    const double stretch = scale > 1 ? scale : 1;
    for (ptrdiff_t i = 0; i < count; i++) {
        const double centre = (skipped + (double)i + 0.5) * scale, lowest = centre - 2 * stretch + 0.5;
        const ptrdiff_t start = !(lowest > 0) ? 0 : lowest < (double)(length - width) ? (ptrdiff_t)lowest : length - width;
        double sum = 0;
        for (ptrdiff_t t = 0; t < width; t++) {
            const double d = fabs((double)(start + t) + 0.5 - centre) / stretch;
            exact[t] = d < 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? ((2.5 - 0.5 * d) * d - 4) * d + 2 : 0;
            sum += exact[t];
        }
        const ptrdiff_t place = reverse ? count - 1 - i : i;
        first[place] = (int32_t)start;
        for (ptrdiff_t t = 0; t < width; t++) weights[place * width + t] = (float)(exact[t] / sum);
    }
    free(exact);
    return 0;
}

ptrdiff_t avfeed_taps_reach(const avfeed_taps *taps, ptrdiff_t *count) {
    int32_t lowest = taps->first[0], highest = lowest;
    for (ptrdiff_t i = 0; i < taps->count; i++) {
        if (taps->first[i] < lowest) lowest = taps->first[i];
        if (taps->first[i] > highest) highest = taps->first[i];
    }
    *count = highest + taps->width - lowest;
    return lowest;
}

int avfeed_resize(const uint8_t *in, ptrdiff_t in_stride, uint8_t *out, ptrdiff_t out_stride, const avfeed_taps *rows,
                  const avfeed_taps *columns) {
    ptrdiff_t width;
    const ptrdiff_t left = avfeed_taps_reach(columns, &width), pitch = (width + 7) / 8 * 8;
    void *memory = calloc((2 * BAND * (size_t)pitch + 16) * sizeof(float) + (size_t)columns->count, 1);
    if (!memory) return -1;
    float *band = (float *)(((uintptr_t)memory + 63) & ~(uintptr_t)63), *transposed = band + BAND * pitch;
    uint8_t *spare_row = (uint8_t *)(transposed + BAND * pitch); /* takes what the last band has too many */

    __typeof__(blend_rows) *vertical = blend_rows;
    __typeof__(blend_columns) *horizontal = blend_columns;
#ifdef AVFEED_X86
    if (avfeed_avx2 && width >= 32) vertical = blend_rows_avx2;
    if (avfeed_avx2 && columns->count >= 8) horizontal = blend_columns_avx2;
#endif
    for (ptrdiff_t top = 0; top < rows->count; top += BAND) {
        ptrdiff_t height = rows->count - top < BAND ? rows->count - top : BAND;
        for (ptrdiff_t y = top; y < top + height; y++)
            vertical(in + rows->first[y] * in_stride + left, in_stride, rows->weights + y * rows->width, rows->width,
                     band + (y - top) * pitch, width);
        uint8_t *targets[BAND];
        for (int row = 0; row < BAND; row++) targets[row] = row < height ? out + (top + row) * out_stride : spare_row;
        horizontal(band, transposed, pitch, left, columns, targets);
    }
    free(memory);
    return 0;
}
