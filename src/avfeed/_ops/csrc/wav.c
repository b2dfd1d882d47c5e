#include "wav.h"

enum { EXTENSIBLE = 0xFFFE, MAX_CHUNKS = 1024, MAX_CHANNELS = 1024, MAX_SAMPLE_RATE = 1 << 22, TRAILER_ROOM = 1024 };

static const uint64_t WRAP = (uint64_t)1 << 32; /* Sizes of 32 bits wrap around here. */
static const uint64_t MARGIN = 1 << 16;         /* by which a placeholder may differ from a round number */

static int parse_format(const avfeed_source *source, uint64_t offset, uint64_t size, avfeed_wav *wav) {
    static const uint8_t plain_guid[14] = {0, 0, 0, 0, 0x10, 0, 0x80, 0, 0, 0xAA, 0, 0x38, 0x9B, 0x71};
    uint8_t format[40];
    if (size < 16 || !avfeed_source_read(source, offset, format, size < 40 ? 16 : 40)) return 0;
    wav->encoding = (uint32_t)little_endian(format, 2);
    wav->channels = (uint32_t)little_endian(format + 2, 2);
    wav->sample_rate = (uint32_t)little_endian(format + 4, 4);
    wav->bits = (uint32_t)little_endian(format + 14, 2);
    if (wav->encoding == EXTENSIBLE && size >= 40 && !memcmp(format + 26, plain_guid, 14))
        wav->encoding = (uint32_t)little_endian(format + 24, 2);
    uint32_t bits = wav->bits;
    wav->flawed = little_endian(format + 8, 4) != wav->sample_rate * little_endian(format + 12, 2);
    int plain = wav->encoding == AVFEED_WAV_INTEGER ? bits == 8 || bits == 16 || bits == 24 || bits == 32
                                                    : wav->encoding == AVFEED_WAV_FLOAT && (bits == 32 || bits == 64);
    return plain && wav->channels >= 1 && wav->channels <= MAX_CHANNELS && wav->sample_rate >= 1 &&
           wav->sample_rate <= MAX_SAMPLE_RATE && little_endian(format + 12, 2) == wav->channels * bits / 8;
}

static int is_near(uint64_t size, uint64_t other) { return size - (other - MARGIN) <= 2 * MARGIN; }

/* What writers state when they cannot go back to fill in the size. */
static int is_placeholder(uint64_t size) {
    return size >> 62 || is_near(size, 0x7F000000) || is_near(size, WRAP / 2) || is_near(size, WRAP);
}

static int is_chunk(const avfeed_source *source, uint64_t offset, uint64_t file_size) {
    uint8_t chunk[8];
    if (!avfeed_source_read(source, offset, chunk, 8) || !memcmp(chunk, "RIFF", 4) || !memcmp(chunk, "FORM", 4)) return 0;
    for (int i = 0; i < 4; i++) {
        int is_letter = (unsigned)((chunk[i] | 32) - 'a') < 26, is_digit = (unsigned)(chunk[i] - '0') < 10;
        if (!is_letter && !is_digit && chunk[i] != ' ' && chunk[i] != '_') return 0;
    }
    return offset + little_endian(chunk + 4, 4) <= (file_size > source->size ? file_size : source->size);
}

/* Whether only a pad byte and other chunks follow `size` bytes of samples. `file_size` is as the header states it. */
static int is_boundary(const avfeed_source *source, uint64_t offset, uint64_t size, uint64_t file_size) {
    uint64_t left = source->size - offset, pad = size & 1;
    if (size > left) return 0;
    return left - size <= pad || is_chunk(source, offset + size + pad, file_size) ||
           (pad && is_chunk(source, offset + size, file_size));
}

/* Whether a chunk that starts near the end of the file, and after `offset`, reaches exactly to the end. */
static int ends_in_chunk(const avfeed_source *source, uint64_t offset) {
    uint8_t tail[TRAILER_ROOM];
    uint64_t count = source->size - offset < sizeof tail ? source->size - offset : sizeof tail;
    if (!avfeed_source_read(source, source->size - count, tail, count)) return 1;
    for (uint64_t at = 0; at + 8 <= count; at++)
        if (count - at - 8 - little_endian(tail + at + 4, 4) <= 1 && is_chunk(source, source->size - count + at, 0)) return 1;
    return 0;
}

/* Whether the file may end in a tag, in a chunk, or in a copy of its header of `header_size` bytes. */
static int may_have_trailer(const avfeed_source *source, uint64_t header_size, const uint8_t *signature) {
    uint8_t tail[128], copy[4];
    if (source->size < sizeof tail || !avfeed_source_read(source, source->size - sizeof tail, tail, sizeof tail)) return 1;
    if (!memcmp(tail, "TAG", 3) || !memcmp(tail + 96, "APETAGEX", 8) || !memcmp(tail + 118, "3DI", 3)) return 1;
    if (!memcmp(tail + 119, "LYRICS", 6) || ends_in_chunk(source, header_size)) return 1;
    return !avfeed_source_read(source, source->size - header_size, copy, 4) || !memcmp(copy, signature, 4);
}

/* Corrects the stated size of the samples. Returns 0 for the rare cases, which `avfeed._media.audio.data_size` judges. */
static int measure_samples(const avfeed_source *source, const uint8_t *signature, uint64_t offset, uint64_t file_size,
                           int may_wrap, uint64_t *size) {
    uint64_t stated = *size, left = source->size - offset;
    uint8_t first[4];
    if (avfeed_source_read(source, offset, first, 4) && !memcmp(first, signature, 4)) return 0; /* a second header */
    if (may_wrap && stated <= left && left - stated >= WRAP) {
        *size = left - (left - stated) % WRAP;
        if (is_boundary(source, offset, *size, file_size)) return 1;
    }
    *size = stated;
    int is_credible = !is_placeholder(stated) || left - stated <= MARGIN;
    if (is_credible && is_boundary(source, offset, stated, file_size)) return 1;
    *size = left;
    return (stated == 0 || is_placeholder(stated)) && !may_have_trailer(source, offset, signature);
}

int avfeed_wav_parse(const avfeed_source *source, avfeed_wav *wav) {
    uint8_t riff[12], chunk[8], sizes[16];
    if (!avfeed_source_read(source, 0, riff, 12) || memcmp(riff + 8, "WAVE", 4)) return 0;
    if (memcmp(riff, "RIFF", 4) && memcmp(riff, "RF64", 4) && memcmp(riff, "BW64", 4)) return 0;
    int has_format = 0, has_long_size = 0;
    uint64_t offset = 12, riff_size = little_endian(riff + 4, 4), long_size = 0;
    for (int i = 0; i < MAX_CHUNKS && avfeed_source_read(source, offset, chunk, 8); i++) {
        uint64_t size = little_endian(chunk + 4, 4);
        offset += 8;
        if (!memcmp(chunk, "fmt ", 4)) {
            if (!(has_format = parse_format(source, offset, size, wav))) return 0;
        } else if (!memcmp(chunk, "ds64", 4)) {
            if (!avfeed_source_read(source, offset, sizes, 16)) return 0;
            riff_size = little_endian(sizes, 8);
            long_size = little_endian(sizes + 8, 8);
            has_long_size = 1;
        } else if (!memcmp(chunk, "data", 4)) {
            int is_long = has_long_size && size == 0xFFFFFFFF;
            uint64_t stated = size = is_long ? long_size : size;
            if (!has_format || !measure_samples(source, riff, offset, riff_size + 8, !is_long, &size)) return 0;
            uint32_t stride = wav->channels * wav->bits / 8;
            wav->data_offset = offset;
            wav->num_samples = size / stride;
            int is_streamed = stated == (is_long ? UINT64_MAX : UINT32_MAX); /* the agreed way to state no size */
            wav->flawed |= !is_streamed && (size != stated || size % stride || riff_size + 8 != source->size);
            return 1;
        }
        offset += size + (size & 1);
    }
    return 0;
}
