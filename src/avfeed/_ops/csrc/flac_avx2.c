/* flac_lanes.h on 8 lanes of AVX2. flac_baseline.c says what each primitive does. */
#include "common.h"

#ifdef AVFEED_X86
#include <immintrin.h>

#define WIDTH 8
#define TARGET AVFEED_AVX2
#define DECODE_FRAMES avfeed_flac_frames_avx2
#define WRITE_FLOATS avfeed_flac_floats_avx2
#define PRIMITIVE TARGET AVFEED_INLINE

typedef uint32_t words __attribute__((vector_size(32)));
typedef int32_t ints __attribute__((vector_size(32)));
typedef float floats __attribute__((vector_size(32)));

PRIMITIVE words left(words x, words n) { return (words)_mm256_sllv_epi32((__m256i)x, (__m256i)n); }
PRIMITIVE words right(words x, words n) { return (words)_mm256_srlv_epi32((__m256i)x, (__m256i)n); }
PRIMITIVE words right_up_to_32(words x, words n) { return right(x, n); }
PRIMITIVE words right_signed(words x, words n) { return (words)_mm256_srav_epi32((__m256i)x, (__m256i)n); }
PRIMITIVE uint32_t signs(words x) { return (uint32_t)_mm256_movemask_ps((__m256)x); }
PRIMITIVE words multiply_pairs(words x, words y) { return (words)_mm256_madd_epi16((__m256i)x, (__m256i)y); }
PRIMITIVE words join_halves(words high, words low) {
    return (words)_mm256_blend_epi16((__m256i)low, (__m256i)high, 0xAA);
}

/* Plain loads and a transpose: the gather instruction is slower on most processors. */
PRIMITIVE void load_words(const uint8_t *data, const uint32_t *positions, words loaded[4]) {
    const __m256i swap =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12));
    const volatile uint32_t *stored = positions; /* loading each is cheaper than extracting it from a vector */
    __m256i r[4];
    for (int i = 0; i < 4; i++) {
        __m128i low = _mm_loadu_si128((const __m128i *)(data + (stored[i] >> 3)));
        __m128i high = _mm_loadu_si128((const __m128i *)(data + (stored[i + 4] >> 3)));
        r[i] = _mm256_inserti128_si256(_mm256_castsi128_si256(low), high, 1);
    }
    __m256i low01 = _mm256_unpacklo_epi32(r[0], r[1]), low23 = _mm256_unpacklo_epi32(r[2], r[3]);
    __m256i high01 = _mm256_unpackhi_epi32(r[0], r[1]), high23 = _mm256_unpackhi_epi32(r[2], r[3]);
    loaded[0] = (words)_mm256_shuffle_epi8(_mm256_unpacklo_epi64(low01, low23), swap);
    loaded[1] = (words)_mm256_shuffle_epi8(_mm256_unpackhi_epi64(low01, low23), swap);
    loaded[2] = (words)_mm256_shuffle_epi8(_mm256_unpacklo_epi64(high01, high23), swap);
    loaded[3] = (words)_mm256_shuffle_epi8(_mm256_unpackhi_epi64(high01, high23), swap);
}

PRIMITIVE void store_words(const words rows[4], uint8_t *const *out, size_t at) {
    const __m256i *p = (const __m256i *)rows;
    __m256i low01 = _mm256_unpacklo_epi32(p[0], p[1]), low23 = _mm256_unpacklo_epi32(p[2], p[3]);
    __m256i high01 = _mm256_unpackhi_epi32(p[0], p[1]), high23 = _mm256_unpackhi_epi32(p[2], p[3]);
    __m256i r[4] = {_mm256_unpacklo_epi64(low01, low23), _mm256_unpackhi_epi64(low01, low23),
                    _mm256_unpacklo_epi64(high01, high23), _mm256_unpackhi_epi64(high01, high23)};
    for (int i = 0; i < 4; i++) {
        _mm_storeu_si128((__m128i *)(out[i] + at), _mm256_castsi256_si128(r[i]));
        _mm_storeu_si128((__m128i *)(out[i + 4] + at), _mm256_extracti128_si256(r[i], 1));
    }
}

#include "flac_lanes.h"
#endif
