/* Vectors of LANES floats, for code that is compiled once with 4 lanes and, on x86, once more with 8.
   No include guard: define LANES, then include this. Names go through WIDE(), which appends the width. */
#include <string.h>

#include "common.h"
#ifdef AVFEED_X86
#include <immintrin.h>
#endif

#undef TARGET
#if LANES == 8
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
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), may_alias));

TARGET AVFEED_INLINE Floats WIDE(splat)(float value) { return value - (Floats){0}; }

TARGET AVFEED_INLINE Floats WIDE(load)(const float *from) {
    Floats x;
    memcpy(&x, from, sizeof x);
    return x;
}

/* Loads LANES 16-bit samples from any address. */
TARGET AVFEED_INLINE Floats WIDE(load_pcm)(const void *from) {
#if LANES == 8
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
#if LANES == 8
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
#if LANES == 8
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
