/* Writes the rows of a batch. Included once for each vector width. */
#include "wave_lanes.h"

/* Sets bytes to 0 or 1, with non-temporal stores. */
TARGET static void WIDE(fill_bytes)(uint8_t *out, ptrdiff_t count, int value) {
    ptrdiff_t i = up_to_line(out, count);
    memset(out, value, i);
    Floats same = (Floats)((Ints){0} + value * 0x01010101);
    for (; i + 64 <= count; i += 64)
        for (size_t j = 0; j < 64; j += sizeof same) WIDE(stream)(out + i + j, same);
    memset(out + i, value, count - i);
    WIDE(finish_streams)();
}

TARGET static void WIDE(scale_pcm)(const Pcm *samples, ptrdiff_t count, float shift, float scale, float *out) {
    ptrdiff_t i = 0, head = up_to_line(out, count * 4) / 4;
    for (; i < head; i++) out[i] = (samples[i] - shift) * scale;
    for (; i + 16 <= count; i += 16) {
        __builtin_prefetch(samples + i + 2048); /* The hardware prefetcher stops at page boundaries. */
        for (int j = 0; j < 16; j += LANES) WIDE(stream)(out + i + j, (WIDE(load_pcm)(samples + i + j) - shift) * scale);
    }
    for (; i < count; i++) out[i] = (samples[i] - shift) * scale;
    WIDE(finish_streams)();
}

/* The sums are of integers, so their order does not matter. */
TARGET static Sums WIDE(sum_pcm)(const Pcm *samples, ptrdiff_t count) {
    int64_t total = 0, squares = 0;
    ptrdiff_t i = 0;
#if LANES == 8
    for (; i + 4096 <= count; i += 4096) {
        __m256i totals = {0}, both = {0}, upper = {0};
        for (int j = 0; j < 4096; j += 16) {
            __m256i x = _mm256_loadu_si256((const __m256i *)(samples + i + j)), pairs = _mm256_madd_epi16(x, x);
            totals = _mm256_add_epi32(totals, _mm256_madd_epi16(x, _mm256_set1_epi16(1)));
            both = _mm256_add_epi64(both, pairs); /* Two 32-bit terms in each lane, told apart below. */
            upper = _mm256_add_epi64(upper, _mm256_srli_epi64(pairs, 32));
        }
        for (int j = 0; j < 8; j++) total += ((Ints)totals)[j];
        for (int j = 0; j < 4; j++) squares += (int64_t)((uint64_t)both[j] - ((uint64_t)upper[j] << 32)) + upper[j];
    }
#endif
    for (; i + 256 <= count; i += 256) { /* Split in bytes, 256 products fit 32 bits, which compilers vectorise. */
        int32_t sum = 0, high = 0, low = 0;
        for (int j = 0; j < 256; j++) {
            int16_t x = samples[i + j], top = x >> 8, bottom = x & 255;
            sum += x, high += x * top, low += x * bottom;
        }
        total += sum, squares += (int64_t)high * 256 + low;
    }
    for (; i < count; i++) total += samples[i], squares += samples[i] * samples[i];
    return (Sums){(double)total, (double)squares};
}
