#include "wav.h"

enum { EXTENSIBLE = 0xFFFE, MAX_CHUNKS = 1024, MAX_CHANNELS = 1024, MAX_SAMPLE_RATE = 1 << 22 };

static uint64_t little(const uint8_t *bytes, int count) {
    uint64_t value = 0;
    while (count--) value = value << 8 | bytes[count];
    return value;
}

static int parse_format(const avfeed_source *source, uint64_t offset, uint64_t size, avfeed_wav *wav) {
    static const uint8_t plain_guid[14] = {0, 0, 0, 0, 0x10, 0, 0x80, 0, 0, 0xAA, 0, 0x38, 0x9B, 0x71};
    uint8_t format[40];
    if (size < 16 || !avfeed_source_read(source, offset, format, size < 40 ? 16 : 40)) return 0;
    wav->encoding = (uint32_t)little(format, 2);
    wav->channels = (uint32_t)little(format + 2, 2);
    wav->sample_rate = (uint32_t)little(format + 4, 4);
    wav->bits = (uint32_t)little(format + 14, 2);
    if (wav->encoding == EXTENSIBLE && size >= 40 && !memcmp(format + 26, plain_guid, 14))
        wav->encoding = (uint32_t)little(format + 24, 2);
    uint32_t bits = wav->bits;
    int plain = wav->encoding == AVFEED_WAV_INTEGER ? bits == 8 || bits == 16 || bits == 24 || bits == 32
                                                    : wav->encoding == AVFEED_WAV_FLOAT && (bits == 32 || bits == 64);
    return plain && wav->channels >= 1 && wav->channels <= MAX_CHANNELS && wav->sample_rate >= 1 &&
           wav->sample_rate <= MAX_SAMPLE_RATE && little(format + 12, 2) == wav->channels * bits / 8;
}

/* What FFmpeg, SoX and arecord write when they cannot go back to fill in the size. */
static int is_placeholder(uint64_t size) {
    return size == 0xFFFFFFFF || (size >= 0x7FFF0000 && size <= 0x80000000);
}

int avfeed_wav_parse(const avfeed_source *source, avfeed_wav *wav) {
    uint8_t riff[12], chunk[8], sizes[16];
    if (!avfeed_source_read(source, 0, riff, 12) || memcmp(riff + 8, "WAVE", 4)) return 0;
    if (memcmp(riff, "RIFF", 4) && memcmp(riff, "RF64", 4) && memcmp(riff, "BW64", 4)) return 0;
    int has_format = 0;
    uint64_t offset = 12, riff_size = little(riff + 4, 4), long_size = 0xFFFFFFFF;
    for (int i = 0; i < MAX_CHUNKS && avfeed_source_read(source, offset, chunk, 8); i++) {
        uint64_t size = little(chunk + 4, 4);
        offset += 8;
        if (!memcmp(chunk, "fmt ", 4)) {
            if (!(has_format = parse_format(source, offset, size, wav))) return 0;
        } else if (!memcmp(chunk, "ds64", 4)) {
            if (!avfeed_source_read(source, offset, sizes, 16)) return 0;
            riff_size = little(sizes, 8);
            long_size = little(sizes + 8, 8);
        } else if (!memcmp(chunk, "data", 4)) {
            uint64_t left = source->size - offset;
            if (size == 0xFFFFFFFF) size = long_size;
            if (size == 0 ? riff_size != source->size - 8 : size > left && is_placeholder(size)) size = left;
            if (!has_format || size > left) return 0;
            wav->data_offset = offset;
            wav->num_samples = size / (wav->channels * wav->bits / 8);
            return 1;
        }
        offset += size + (size & 1);
    }
    return 0;
}
