/* Converts a WAV file's samples to floats. The Python twin is `from_bytes` and `convert` in `_media/audio/pcm.py`. */
#include <stdlib.h>

#include "sink_writing.h"
#include "wav.h"

#ifdef AVFEED_X86
#include <immintrin.h>
#endif

enum {
    READ_SIZE = 128 << 10, /* bytes: few system calls, and yet within the second-level cache */
    PIECE = 2048,          /* floats, within the first-level cache; no file has more channels */
};

#define LOAD(type, address) ({ type value; memcpy(&value, address, sizeof value); value; })

/* Converts as many 24-bit samples as suits it, and returns their number. */
typedef size_t (*triple_converter)(float *out, const uint8_t *bytes, size_t count);

AVFEED_INLINE void convert(float *restrict out, const uint8_t *restrict bytes, size_t count, const avfeed_wav *wav,
                           triple_converter convert_triples) {
    if (wav->bits == 8) {
        for (size_t i = 0; i < count; i++) out[i] = (float)(bytes[i] - 128) * 0x1p-7f;
    } else if (wav->bits == 16) {
        for (size_t i = 0; i < count; i++) out[i] = (float)LOAD(int16_t, bytes + 2 * i) * 0x1p-15f;
    } else if (wav->bits == 24) {
        for (size_t i = convert_triples(out, bytes, count); i < count; i++)
            out[i] = (float)(LOAD(int16_t, bytes + 3 * i + 1) * 256 + bytes[3 * i]) * 0x1p-23f;
    } else if (wav->bits == 64) {
        for (size_t i = 0; i < count; i++) out[i] = (float)LOAD(double, bytes + 8 * i);
    } else if (wav->encoding == AVFEED_WAV_INTEGER) {
        for (size_t i = 0; i < count; i++) out[i] = (float)LOAD(int32_t, bytes + 4 * i) * 0x1p-31f;
    } else {
        memcpy(out, bytes, count * sizeof *out);
    }
}

AVFEED_INLINE int all_finite(const float *samples, size_t count) {
    uint32_t carries = 0; /* Adding one to an exponent of all ones reaches the sign bit. */
    for (size_t i = 0; i < count; i++) carries |= (LOAD(uint32_t, samples + i) & 0x7F800000) + 0x00800000;
    return !(carries >> 31);
}

/* Writes `count` samples of each channel to the start of the sink. Returns 0 if one is not finite. */
AVFEED_INLINE int write_samples(const avfeed_wav *wav, const uint8_t *bytes, size_t count, avfeed_sink sink,
                                triple_converter convert_triples) {
    float interleaved[PIECE] __attribute__((aligned(64)));
    uint32_t channels = wav->channels;
    int is_float = wav->encoding == AVFEED_WAV_FLOAT;
    for (size_t size; count; count -= size) {
        size = count < PIECE / channels ? count : PIECE / channels;
        float *floats = channels == 1 ? sink.samples : interleaved;
        convert(floats, bytes, size * channels, wav, convert_triples);
        if (is_float && !all_finite(floats, size * channels)) return 0;
        if (channels == 2) sink_write(sink, interleaved, 2, 1, 2, size); /* Only a constant step is vectorised well. */
        if (channels > 2) sink_write(sink, interleaved, channels, 1, channels, size);
        int may_overflow = is_float && channels > 1 && sink.channel == AVFEED_MEAN;
        if (may_overflow && !all_finite(sink.samples, size)) return 0;
        bytes += size * channels * (wav->bits / 8);
        sink = sink_after(sink, size);
    }
    return 1;
}

/* Each load takes a byte of the next sample too, so the last is left out. */
static size_t convert_triples_baseline(float *out, const uint8_t *bytes, size_t count) {
    typedef uint32_t words __attribute__((vector_size(16)));
    typedef int32_t ints __attribute__((vector_size(16)));
    typedef float floats __attribute__((vector_size(16)));
    size_t i = 0;
    for (; i + 5 <= count; i += 4, bytes += 12) {
        words x = {LOAD(uint32_t, bytes), LOAD(uint32_t, bytes + 3),
                   LOAD(uint32_t, bytes + 6), LOAD(uint32_t, bytes + 9)};
        floats samples = __builtin_convertvector((ints)(x << 8), floats) * 0x1p-31f;
        memcpy(out + i, &samples, sizeof samples);
    }
    return i;
}

static int write_baseline(const avfeed_wav *wav, const uint8_t *bytes, size_t count, avfeed_sink sink) {
    return write_samples(wav, bytes, count, sink, convert_triples_baseline);
}

#ifdef AVFEED_X86
/* Eight samples are 24 bytes, so the upper load overlaps the lower. */
AVFEED_AVX2 static size_t convert_triples_avx2(float *out, const uint8_t *bytes, size_t count) {
    const __m256i spread = _mm256_setr_epi8(-1, 0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11,
                                            -1, 4, 5, 6, -1, 7, 8, 9, -1, 10, 11, 12, -1, 13, 14, 15);
    size_t i = 0;
    for (; i + 8 <= count; i += 8, bytes += 24) {
        __m256i lower = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)bytes));
        __m256i both = _mm256_inserti128_si256(lower, _mm_loadu_si128((const __m128i *)(bytes + 8)), 1);
        _mm256_storeu_ps(out + i, _mm256_cvtepi32_ps(_mm256_shuffle_epi8(both, spread)) * 0x1p-31f);
    }
    return i;
}

AVFEED_AVX2 static int write_avx2(const avfeed_wav *wav, const uint8_t *bytes, size_t count, avfeed_sink sink) {
    return write_samples(wav, bytes, count, sink, convert_triples_avx2);
}
#endif

static int write_bytes(const avfeed_wav *wav, const uint8_t *bytes, size_t count, avfeed_sink sink) {
#ifdef AVFEED_X86
    if (avfeed_avx2) return write_avx2(wav, bytes, count, sink);
#endif
    return write_baseline(wav, bytes, count, sink);
}

int avfeed_wav_decode_floats(const avfeed_source *source, const avfeed_wav *wav, uint64_t start, size_t count,
                             avfeed_sink sink) {
    if (__BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || !sink_fits(sink, wav->channels)) return 0;
    if (start > wav->num_samples || count > wav->num_samples - start) return 0;
    if (count == 0) return 1;
    size_t width = wav->channels * wav->bits / 8;
    uint64_t offset = wav->data_offset + start * width;
    if (offset + count * width <= source->head_size) return write_bytes(wav, source->head + offset, count, sink);

    size_t per_read = count < READ_SIZE / width ? count : READ_SIZE / width;
    uint8_t *bytes = malloc(per_read * width);
    int ok = bytes != NULL;
    for (size_t at = 0; ok && at < count; at += per_read) {
        size_t size = count - at < per_read ? count - at : per_read;
        ok = avfeed_source_read(source, offset + at * width, bytes, size * width) &&
             write_bytes(wav, bytes, size, sink_after(sink, at));
    }
    free(bytes);
    return ok;
}
