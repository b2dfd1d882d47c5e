/* Rows of pixels. Each AVX2 function does what fits its vectors and returns how many it did; the portable loop, which
 * compilers vectorise, does the rest with the same arithmetic. */
#include "pixel.h"

#include <string.h>

#define MID_LEVEL 127.5f
#define LEVEL_STEP ((float)(1 / 127.5))

#ifdef AVFEED_X86
#include <immintrin.h>

#define LOAD(p) _mm256_loadu_si256((const __m256i *)(p))
#define LOAD_HALF(p) _mm_loadu_si128((const __m128i *)(p))

AVFEED_AVX2 AVFEED_INLINE __m256i centred(__m256i levels, int zero) {
    return _mm256_slli_epi16(_mm256_sub_epi16(levels, _mm256_set1_epi16((int16_t)zero)), 3);
}

AVFEED_AVX2 AVFEED_INLINE __m256i times(__m256i x, int16_t factor) {
    return _mm256_mulhi_epi16(x, _mm256_set1_epi16(factor));
}

/* 32 pixels an iteration, the even ones in one vector and the odd ones in another, so that halved chroma serves both. */
AVFEED_AVX2 AVFEED_INLINE void yuv_32(const uint8_t *y, const uint8_t *u, const uint8_t *v, int halved,
                                      avfeed_factors f, uint8_t *const rgb[3], ptrdiff_t x) {
    const __m256i low = _mm256_set1_epi16(255);
    const __m256i weave = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
    __m256i sums[3][2];
    for (int odd = 0; odd < 2; odd++) {
#define PICK(p) (odd ? _mm256_srli_epi16(LOAD((p) + x), 8) : _mm256_and_si256(LOAD((p) + x), low))
        __m256i luma = times(centred(PICK(y), f.black), f.gain);
        __m256i cb = centred(halved ? _mm256_cvtepu8_epi16(LOAD_HALF(u + x / 2)) : PICK(u), 128);
        __m256i cr = centred(halved ? _mm256_cvtepu8_epi16(LOAD_HALF(v + x / 2)) : PICK(v), 128);
#undef PICK
        sums[0][odd] = _mm256_add_epi16(luma, times(cr, f.v_red));
        sums[1][odd] = _mm256_add_epi16(luma, _mm256_add_epi16(times(cb, f.u_green), times(cr, f.v_green)));
        sums[2][odd] = _mm256_add_epi16(luma, times(cb, f.u_blue));
    }
    for (int c = 0; c < 3; c++)
        _mm256_storeu_si256((__m256i *)(rgb[c] + x),
                            _mm256_shuffle_epi8(_mm256_packus_epi16(sums[c][0], sums[c][1]), weave));
}

AVFEED_AVX2 static ptrdiff_t yuv_row_avx2(const uint8_t *y, const uint8_t *u, const uint8_t *v, int halved,
                                          avfeed_factors f, uint8_t *const rgb[3], ptrdiff_t width) {
    uint8_t *const rows[3] = {rgb[0], rgb[1], rgb[2]};
    ptrdiff_t even = width & ~(ptrdiff_t)1;
    if (even < 32) return 0;
    for (ptrdiff_t x = 0; x < even; x += 32) {
        ptrdiff_t at = x + 32 > even ? even - 32 : x;
        /* A raw pack's frames are cold, and the hardware prefetcher stops at page boundaries. */
        __builtin_prefetch((const void *)((uintptr_t)(y + x) + 2048));
        __builtin_prefetch((const void *)((uintptr_t)(u + (x >> halved)) + 1024));
        __builtin_prefetch((const void *)((uintptr_t)(v + (x >> halved)) + 1024));
        if (halved) yuv_32(y, u, v, 1, f, rows, at);
        else yuv_32(y, u, v, 0, f, rows, at);
    }
    return even;
}

AVFEED_AVX2 AVFEED_INLINE __m256 from_mid_level(const uint8_t *levels) {
    __m256i wide = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)levels));
    return _mm256_sub_ps(_mm256_cvtepi32_ps(wide), _mm256_set1_ps(MID_LEVEL));
}

AVFEED_AVX2 AVFEED_INLINE __m256 normalised(const uint8_t *levels) {
    return _mm256_mul_ps(from_mid_level(levels), _mm256_set1_ps(LEVEL_STEP));
}

/* Adding zero turns -0.0 into 0.0, and some processors write lines of zeros faster. */
AVFEED_AVX2 AVFEED_INLINE __m256 under(__m256 values, const float *mask) {
    return _mm256_fmadd_ps(values, _mm256_loadu_ps(mask), _mm256_setzero_ps());
}

AVFEED_AVX2 AVFEED_INLINE void put(float *p, __m256 value, int stream) {
    if (stream) _mm256_stream_ps(p, value);
    else _mm256_storeu_ps(p, value);
}

/* A batch is far larger than the cache, so streaming stores save reading each line before it is overwritten. They
 * go to one row at a time: taking turns among the planes is four times slower on some processors. */
AVFEED_AVX2 static ptrdiff_t normalise_row_avx2(const uint8_t *levels, float *out, float *masked, const float *mask,
                                                ptrdiff_t width) {
    const int stream = ((uintptr_t)out | (uintptr_t)masked) % 32 == 0 && width % 8 == 0;
    ptrdiff_t x;
    for (x = 0; x + 8 <= width; x += 8) put(out + x, normalised(levels + x), stream);
    if (masked)
        for (x = 0; x + 8 <= width; x += 8) put(masked + x, under(normalised(levels + x), mask + x), stream);
    return x;
}

AVFEED_AVX2 static ptrdiff_t mask_row_avx2(const uint8_t *levels, uint8_t *masked, const float *mask, ptrdiff_t width) {
    ptrdiff_t x;
    for (x = 0; x + 32 <= width; x += 32) {
        __m256i q[4];
        for (int i = 0; i < 4; i++) {
            __m256 kept = _mm256_mul_ps(from_mid_level(levels + x + 8 * i), _mm256_loadu_ps(mask + x + 8 * i));
            q[i] = _mm256_cvttps_epi32(_mm256_floor_ps(kept));
        }
        __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)(masked + x), _mm256_xor_si256(bytes, _mm256_set1_epi8(-128)));
    }
    return x;
}

/* Of 48 bytes in three vectors, each place holds a given channel in just one: two blends and a shuffle gather it. */
AVFEED_AVX2 static ptrdiff_t split_row_avx2(const uint8_t *pixels, uint8_t *const rgb[3], ptrdiff_t width, int flip) {
    if (width < 32) return 0;
    static const int8_t thirds[18] = {-1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0};
    const __m256i places = _mm256_broadcastsi128_si256(
        flip ? _mm_setr_epi8(45, 42, 39, 36, 33, 30, 27, 24, 21, 18, 15, 12, 9, 6, 3, 0)
             : _mm_setr_epi8(0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 36, 39, 42, 45));
    uint8_t *const rows[3] = {rgb[0], rgb[1], rgb[2]};
    __m256i every_third[3], order[3];
    for (int c = 0; c < 3; c++) {
        every_third[c] = _mm256_broadcastsi128_si256(LOAD_HALF(thirds + (3 - c) % 3));
        order[c] = _mm256_add_epi8(places, _mm256_set1_epi8((char)c));
    }
    for (ptrdiff_t x = 0; x < width; x += 32) {
        ptrdiff_t at = x + 32 > width ? width - 32 : x;
        const uint8_t *low = pixels + 3 * (flip ? width - at - 16 : at), *high = flip ? low - 48 : low + 48;
        __m256i in[3];
        for (int i = 0; i < 3; i++) in[i] = _mm256_setr_m128i(LOAD_HALF(low + 16 * i), LOAD_HALF(high + 16 * i));
        for (int c = 0; c < 3; c++) {
            __m256i mixed = _mm256_blendv_epi8(in[0], in[1], every_third[(c + 2) % 3]);
            mixed = _mm256_blendv_epi8(mixed, in[2], every_third[(c + 1) % 3]);
            _mm256_storeu_si256((__m256i *)(rows[c] + at), _mm256_shuffle_epi8(mixed, order[c]));
        }
    }
    return width;
}

#define WITH_AVX2(call) (avfeed_avx2 ? (call) : 0)
#else
#define WITH_AVX2(call) 0
#endif

AVFEED_INLINE int16_t term(uint8_t level, int16_t zero, int16_t factor) {
    return (int16_t)((int16_t)((level - zero) * 8) * factor >> 16);
}

AVFEED_INLINE uint8_t clamp(int16_t x) {
    x = x < 0 ? 0 : x;
    return (uint8_t)(x > 255 ? 255 : x);
}

AVFEED_INLINE void yuv_pixel(uint8_t y, uint8_t u, uint8_t v, avfeed_factors f, uint8_t *r, uint8_t *g, uint8_t *b) {
    int16_t luma = term(y, f.black, f.gain);
    *r = clamp(luma + term(v, 128, f.v_red));
    *g = clamp(luma + term(u, 128, f.u_green) + term(v, 128, f.v_green));
    *b = clamp(luma + term(u, 128, f.u_blue));
}

static void yuv_row_from(ptrdiff_t x, const uint8_t *restrict y, const uint8_t *restrict u, const uint8_t *restrict v,
                         int halved, avfeed_factors f, uint8_t *restrict r, uint8_t *restrict g, uint8_t *restrict b,
                         ptrdiff_t width) {
    if (!halved) {
        for (; x < width; x++) yuv_pixel(y[x], u[x], v[x], f, r + x, g + x, b + x);
        return;
    }
    for (ptrdiff_t i = x / 2; i < width / 2; i++) {
        yuv_pixel(y[2 * i], u[i], v[i], f, r + 2 * i, g + 2 * i, b + 2 * i);
        yuv_pixel(y[2 * i + 1], u[i], v[i], f, r + 2 * i + 1, g + 2 * i + 1, b + 2 * i + 1);
    }
    x = width - 1;
    if (width % 2) yuv_pixel(y[x], u[x / 2], v[x / 2], f, r + x, g + x, b + x);
}

void avfeed_yuv_row(const uint8_t *y, const uint8_t *u, const uint8_t *v, int halved, const avfeed_factors *factors,
                    uint8_t *const rgb[3], ptrdiff_t width) {
    ptrdiff_t done = WITH_AVX2(yuv_row_avx2(y, u, v, halved, *factors, rgb, width));
    if (done < width) yuv_row_from(done, y, u, v, halved, *factors, rgb[0], rgb[1], rgb[2], width);
}

void avfeed_normalise_row(const uint8_t *restrict levels, float *restrict out, float *restrict masked,
                          const float *restrict mask, ptrdiff_t width) {
    ptrdiff_t done = WITH_AVX2(normalise_row_avx2(levels, out, masked, mask, width));
    for (ptrdiff_t x = done; x < width; x++) out[x] = (levels[x] - MID_LEVEL) * LEVEL_STEP;
    if (masked)
        for (ptrdiff_t x = done; x < width; x++) masked[x] = out[x] * mask[x] + 0.0f;
}

void avfeed_finish_stores(void) {
#ifdef AVFEED_X86
    _mm_sfence();
#endif
}

void avfeed_mask_row(const uint8_t *restrict levels, uint8_t *restrict masked, const float *restrict mask,
                     ptrdiff_t width) {
    for (ptrdiff_t x = WITH_AVX2(mask_row_avx2(levels, masked, mask, width)); x < width; x++) {
        float kept = (levels[x] - MID_LEVEL) * mask[x];
        int32_t whole = (int32_t)kept;
        masked[x] = (uint8_t)(whole - (kept < (float)whole) + 128);
    }
}

void avfeed_split_row(const uint8_t *restrict pixels, uint8_t *const rgb[3], ptrdiff_t width, int flip) {
    if (WITH_AVX2(split_row_avx2(pixels, rgb, width, flip))) return;
    uint8_t *restrict r = rgb[0], *restrict g = rgb[1], *restrict b = rgb[2];
    for (ptrdiff_t x = 0; x < width; x++) {
        const uint8_t *pixel = pixels + 3 * (flip ? width - 1 - x : x);
        r[x] = pixel[0], g[x] = pixel[1], b[x] = pixel[2];
    }
}

void avfeed_flip_row(uint8_t *levels, ptrdiff_t width) {
    uint8_t *left = levels, *right = levels + width;
    for (; right - left >= 16; left += 8, right -= 8) {
        uint64_t from_left, from_right;
        memcpy(&from_left, left, 8), memcpy(&from_right, right - 8, 8);
        from_left = __builtin_bswap64(from_left), from_right = __builtin_bswap64(from_right);
        memcpy(left, &from_right, 8), memcpy(right - 8, &from_left, 8);
    }
    for (; right - left >= 2; left++, right--) {
        const uint8_t level = *left;
        *left = right[-1], right[-1] = level;
    }
}
