/* Levels to (level - mean) / std, in float32, float16 or bfloat16. Subtracting before multiplying leaves nothing for a
 * compiler to fuse, so the vectors give the same bytes as the table. */
#include "pixel.h"

#ifdef AVFEED_X86
#include <immintrin.h>

/* Every processor with AVX2 has F16C. */
#define AVX2_F16C __attribute__((target("avx2,f16c")))

AVX2_F16C AVFEED_INLINE __m256 scaled(const uint8_t *levels, avfeed_scale scale) {
    __m256 values = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)levels)));
    return _mm256_mul_ps(_mm256_sub_ps(values, _mm256_set1_ps(scale.offset)), _mm256_set1_ps(scale.gain));
}

/* The upper halves of finite floats, rounded to the nearest and ties to even. */
AVX2_F16C AVFEED_INLINE __m128i to_bfloat16(__m256 values) {
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_srli_epi32(_mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF))), 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

/* Eight values of `size` bytes. A batch is far larger than the cache, so aligned rows are streamed past it. */
AVX2_F16C AVFEED_INLINE void put(char *out, __m256 values, int size, int bfloat16, int stream) {
    if (size == 4) {
        if (stream) _mm256_stream_ps((float *)out, values);
        else _mm256_storeu_ps((float *)out, values);
        return;
    }
    __m128i halves = bfloat16 ? to_bfloat16(values) : _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    if (stream) _mm_stream_si128((__m128i *)out, halves);
    else _mm_storeu_si128((__m128i *)out, halves);
}

AVX2_F16C static ptrdiff_t scale_row_avx2(const uint8_t *levels, char *out, avfeed_scale scale, int size, ptrdiff_t width) {
    const int stream = (uintptr_t)out % (8 * (size_t)size) == 0;
    ptrdiff_t x;
    for (x = 0; x + 8 <= width; x += 8) put(out + x * size, scaled(levels + x, scale), size, scale.bfloat16, stream);
    return x;
}

/* Eight pixels fill three vectors, and each place holds a given channel in just one of them: a permutation of each
 * channel and two blends for each vector interleave them. */
AVX2_F16C static ptrdiff_t scale_interleaved_avx2(const uint8_t *const rgb[3], char *out, const avfeed_scale scales[3],
                                                  int size, ptrdiff_t width) {
    const int stream = (uintptr_t)out % (8 * (size_t)size) == 0;
    const uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    const avfeed_scale of_red = scales[0], of_green = scales[1], of_blue = scales[2];
    ptrdiff_t x;
    for (x = 0; x + 8 <= width; x += 8, out += 24 * size) {
        __m256 r = _mm256_permutevar8x32_ps(scaled(red + x, of_red), _mm256_setr_epi32(0, 3, 6, 1, 4, 7, 2, 5));
        __m256 g = _mm256_permutevar8x32_ps(scaled(green + x, of_green), _mm256_setr_epi32(5, 0, 3, 6, 1, 4, 7, 2));
        __m256 b = _mm256_permutevar8x32_ps(scaled(blue + x, of_blue), _mm256_setr_epi32(2, 5, 0, 3, 6, 1, 4, 7));
        put(out, _mm256_blend_ps(_mm256_blend_ps(r, g, 0x92), b, 0x24), size, of_red.bfloat16, stream);
        put(out + 8 * size, _mm256_blend_ps(_mm256_blend_ps(b, r, 0x92), g, 0x24), size, of_red.bfloat16, stream);
        put(out + 16 * size, _mm256_blend_ps(_mm256_blend_ps(g, b, 0x92), r, 0x24), size, of_red.bfloat16, stream);
    }
    return x;
}

#define WITH_AVX2(call) (avfeed_avx2 ? (call) : 0)
#else
#define WITH_AVX2(call) 0
#endif

void avfeed_scale_row(const uint8_t *restrict levels, char *restrict out, ptrdiff_t step, avfeed_scale scale, int size,
                      ptrdiff_t width) {
    ptrdiff_t x = step == size ? WITH_AVX2(scale_row_avx2(levels, out, scale, size, width)) : 0;
    if (size == 2)
        for (; x < width; x++) *(uint16_t *)(out + x * step) = ((const uint16_t *)scale.table)[levels[x]];
    else if (step != size)
        for (; x < width; x++) *(float *)(out + x * step) = ((const float *)scale.table)[levels[x]];
    else
        for (; x < width; x++) ((float *)out)[x] = (levels[x] - scale.offset) * scale.gain;
}

void avfeed_scale_interleaved(const uint8_t *const rgb[3], char *out, const avfeed_scale scales[3], int size,
                              ptrdiff_t width) {
    const ptrdiff_t done = WITH_AVX2(scale_interleaved_avx2(rgb, out, scales, size, width));
    for (int c = 0; c < 3 && done < width; c++)
        avfeed_scale_row(rgb[c] + done, out + (3 * done + c) * size, 3 * size, scales[c], size, width - done);
}
