/* Vectors of LANES floats, for code that is compiled once with 4 lanes and, on x86, once more with 8. The
   spectrogram and its FFT also have 16, which gives the same bits as 8.
   No include guard: define LANES, then include this. Names go through WIDE(), which appends the width. */
#include <string.h>

#include "common.h"
#ifdef AVFEED_X86
#include <immintrin.h>
#endif

#undef TARGET
#if LANES == 16
#define TARGET AVFEED_AVX512
#elif LANES == 8
#define TARGET AVFEED_AVX2
#else
#define TARGET
#endif

#ifndef WIDE
#define WIDE(name) WITH_WIDTH(name, LANES)
#define WITH_WIDTH(name, lanes) JOIN_WIDTH(name, lanes)
#define JOIN_WIDTH(name, lanes) name##_x##lanes
#define Floats WIDE(Floats)
#define Ints WIDE(Ints)
#define Complex WIDE(Complex)
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif
/* The widest version of a function that this processor runs. */
#ifdef AVFEED_X86
#define WIDEST(name) (avfeed_avx2 ? name##_x8 : name##_x4)
#else
#define WIDEST(name) name##_x4
#endif
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), may_alias));
typedef struct {
    Floats re, im;
} Complex;

TARGET AVFEED_INLINE Complex WIDE(turn)(Complex x, const float by[2]) {
    return (Complex){x.re * by[0] - x.im * by[1], x.re * by[1] + x.im * by[0]};
}

TARGET AVFEED_INLINE Floats WIDE(splat)(float value) { return value - (Floats){0}; }

TARGET AVFEED_INLINE Floats WIDE(load)(const float *from) {
    Floats x;
    memcpy(&x, from, sizeof x);
    return x;
}

TARGET AVFEED_INLINE void WIDE(store)(float *to, Floats x) { memcpy(to, &x, sizeof x); }

/* Transposes each 4 x 4 block of four vectors. */
TARGET AVFEED_INLINE void WIDE(transpose)(const Floats in[4], Floats out[4]) {
#if LANES == 16
    __m512 a = _mm512_unpacklo_ps(in[0], in[1]), b = _mm512_unpacklo_ps(in[2], in[3]);
    __m512 c = _mm512_unpackhi_ps(in[0], in[1]), d = _mm512_unpackhi_ps(in[2], in[3]);
    out[0] = _mm512_shuffle_ps(a, b, 0x44), out[1] = _mm512_shuffle_ps(a, b, 0xEE);
    out[2] = _mm512_shuffle_ps(c, d, 0x44), out[3] = _mm512_shuffle_ps(c, d, 0xEE);
#elif LANES == 8
    __m256 a = _mm256_unpacklo_ps(in[0], in[1]), b = _mm256_unpacklo_ps(in[2], in[3]);
    __m256 c = _mm256_unpackhi_ps(in[0], in[1]), d = _mm256_unpackhi_ps(in[2], in[3]);
    out[0] = _mm256_shuffle_ps(a, b, 0x44), out[1] = _mm256_shuffle_ps(a, b, 0xEE);
    out[2] = _mm256_shuffle_ps(c, d, 0x44), out[3] = _mm256_shuffle_ps(c, d, 0xEE);
#else
    Floats a = SHUFFLE(in[0], in[1], 0, 4, 1, 5), b = SHUFFLE(in[2], in[3], 0, 4, 1, 5);
    Floats c = SHUFFLE(in[0], in[1], 2, 6, 3, 7), d = SHUFFLE(in[2], in[3], 2, 6, 3, 7);
    out[0] = SHUFFLE(a, b, 0, 1, 4, 5), out[1] = SHUFFLE(a, b, 2, 3, 6, 7);
    out[2] = SHUFFLE(c, d, 0, 1, 4, 5), out[3] = SHUFFLE(c, d, 2, 3, 6, 7);
#endif
}

/* Lane l of out[i] becomes from[l * stride + i]. */
TARGET AVFEED_INLINE void WIDE(gather)(const float *from, ptrdiff_t stride, Floats out[4]) {
    Floats rows[4];
    for (int i = 0; i < 4; i++)
#if LANES == 16
    {
        __m512 row = _mm512_broadcast_f32x4(_mm_loadu_ps(from + i * stride));
        for (int j = 1; j < 4; j++) row = _mm512_mask_broadcast_f32x4(row, 15 << 4 * j, _mm_loadu_ps(from + (i + 4 * j) * stride));
        rows[i] = row;
    }
#elif LANES == 8
        rows[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from + i * stride)), _mm_loadu_ps(from + (i + 4) * stride), 1);
#else
        rows[i] = WIDE(load)(from + i * stride);
#endif
    WIDE(transpose)(rows, out);
}

/* The inverse of `gather`. */
TARGET AVFEED_INLINE void WIDE(scatter)(const Floats in[4], float *to, ptrdiff_t stride) {
    Floats rows[4];
    WIDE(transpose)(in, rows);
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < LANES; j += 4) memcpy(to + (i + j) * stride, (const float *)(rows + i) + j, 4 * sizeof *to);
}

TARGET AVFEED_INLINE Floats WIDE(root)(Floats x) {
#if LANES == 16
    return _mm512_sqrt_ps(x);
#elif LANES == 8
    return _mm256_sqrt_ps(x);
#elif defined(AVFEED_X86)
    return _mm_sqrt_ps(x);
#else
    for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
#endif
}

/* Loads LANES 16-bit samples from any address. */
TARGET AVFEED_INLINE Floats WIDE(load_pcm)(const void *from) {
#if LANES == 16
    return _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(_mm256_loadu_si256(from)));
#elif LANES == 8
    return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm_loadu_si128(from)));
#elif defined(AVFEED_X86)
    __m128i x = _mm_loadl_epi64(from);
    return _mm_cvtepi32_ps(_mm_srai_epi32(_mm_unpacklo_epi16(x, x), 16));
#else
    int16_t __attribute__((vector_size(2 * LANES))) x;
    memcpy(&x, from, sizeof x);
    return __builtin_convertvector(__builtin_convertvector(x, Ints), Floats);
#endif
}

TARGET AVFEED_INLINE Floats WIDE(larger)(Floats a, Floats b) {
#if LANES == 16
    return _mm512_max_ps(a, b);
#elif LANES == 8
    return _mm256_max_ps(a, b);
#elif defined(AVFEED_X86)
    return _mm_max_ps(a, b);
#else
    Ints first = a > b;
    return (Floats)((first & (Ints)a) | (~first & (Ints)b));
#endif
}

/* A non-temporal store, which saves reading the old contents. `to` is aligned, and finish_streams() must follow. */
TARGET AVFEED_INLINE void WIDE(stream)(void *to, Floats x) {
#if LANES == 16
    _mm512_stream_ps(to, x);
#elif LANES == 8
    _mm256_stream_ps(to, x);
#elif defined(AVFEED_X86)
    _mm_stream_ps(to, x);
#else
    *(Floats *)to = x;
#endif
}

TARGET AVFEED_INLINE void WIDE(finish_streams)(void) {
#ifdef AVFEED_X86
    _mm_sfence();
#endif
}
