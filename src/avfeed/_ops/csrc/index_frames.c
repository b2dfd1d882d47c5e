/* Indexes bare streams of MP3 and of AAC in ADTS: frames end to end, each with a header that gives its size.

   MP3's header has 32 bits: sync (11), version (2), layer (2), no CRC (1), bit rate (4), sample rate (2), padding (1),
   private (1), channel mode (2), and 6 more. The first frame may be a silent one that describes the others; see
   _media/audio/mp3.py.

   ADTS's has 56: sync (12), version (1), layer (2), no CRC (1), profile (2), sample rate (4), private (1), channels (3),
   4 more, size (13), buffer fullness (11), and the number of blocks less one (2). */
#include "audio_index.h"

enum { DECODER_DELAY = 529, RESERVOIR = 511, LARGEST_HEADER = 38, XING_SIZE = 192, ADTS_HEADER = 7 };

typedef struct {
    uint32_t sample_rate, channels, samples, size;
} Frame;

typedef struct {
    int is_present;
    uint32_t frames, delay, padding;
} Xing;

/* A size of 0 means that this is no header of layer 3. */
static Frame mp3_frame(const uint8_t *header) {
    static const uint16_t kilobits[2][16] = {{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
                                             {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320}};
    static const uint32_t rates[4] = {44100, 48000, 32000};
    unsigned version = header[1] >> 3 & 3, is_mpeg1 = version == 3;
    uint32_t bit_rate = kilobits[is_mpeg1][header[2] >> 4];
    uint32_t rate = rates[header[2] >> 2 & 3] >> (is_mpeg1 ? 0 : version == 2 ? 1 : 2);
    if (header[0] != 0xFF || (header[1] & 0xE6) != 0xE2 || version == 1 || !bit_rate || !rate) return (Frame){0};
    uint32_t samples = is_mpeg1 ? 1152 : 576;
    return (Frame){rate, header[3] >> 6 == 3 ? 1 : 2, samples, samples * bit_rate * 125 / rate + (header[2] >> 1 & 1)};
}

static Xing read_xing(const uint8_t *bytes, Frame frame) {
    uint8_t padded[XING_SIZE] = {0};
    memcpy(padded, bytes, frame.size < XING_SIZE ? frame.size : XING_SIZE);
    if (!memcmp(padded + 36, "VBRI", 4)) return (Xing){1, big_endian(padded + 50, 4), 0, 0};
    int side_info = frame.samples == 1152 ? (frame.channels == 1 ? 17 : 32) : (frame.channels == 1 ? 9 : 17);
    const uint8_t *name = padded + 4 + side_info;
    if (memcmp(name, "Xing", 4) && memcmp(name, "Info", 4)) return (Xing){0};
    unsigned flags = name[7];
    Xing xing = {1, flags & 1 ? big_endian(name + 8, 4) : 0, 0, 0};
    const uint8_t *encoder = name + 8 + (flags & 1 ? 4 : 0) + (flags & 2 ? 4 : 0) + (flags & 4 ? 100 : 0) + (flags & 8 ? 4 : 0);
    if (memcmp(encoder, "LAME", 4) && memcmp(encoder, "Lavf", 4) && memcmp(encoder, "Lavc", 4)) return xing;
    uint32_t trims = big_endian(encoder + 21, 3), padding = trims & 4095;
    xing.delay = (trims >> 12) + DECODER_DELAY;
    xing.padding = padding > DECODER_DELAY ? padding - DECODER_DELAY : 0;
    return xing;
}

int avfeed_index_mp3(const uint8_t *file, size_t start, size_t end, avfeed_audio_index *index) {
    if (end - start < 4) return 0;
    Frame first = mp3_frame(file + start);
    if (!first.size || first.size >= end - start) return 0;
    Xing xing = read_xing(file + start, first);
    uint32_t smallest = first.size;
    for (size_t at = xing.is_present ? start + first.size : start; at < end;) {
        Frame frame = end - at < 4 ? (Frame){0} : mp3_frame(file + at);
        if (frame.sample_rate != first.sample_rate || frame.channels != first.channels || frame.size > end - at) return 0;
        if (!avfeed_index_append(index, at, frame.size, frame.samples)) return 0;
        if (frame.size < smallest) smallest = frame.size;
        at += frame.size;
    }
    if (xing.is_present && xing.frames != index->packets) return 0;
    avfeed_index_set_format(index, AVFEED_MP3, first.sample_rate, first.channels);
    uint32_t payload = smallest > LARGEST_HEADER + 8 ? smallest - LARGEST_HEADER : 8;
    index->preroll = 3 + (RESERVOIR + payload - 1) / payload;
    return avfeed_index_trim(index, xing.delay, xing.padding);
}

int avfeed_index_adts(const uint8_t *file, size_t start, size_t end, avfeed_audio_index *index) {
    if (end - start < ADTS_HEADER) return 0;
    uint32_t fixed = big_endian(file + start, 4) >> 6; /* up to the channels */
    uint32_t rate = avfeed_aac_rate(fixed >> 4), channels = fixed & 7;
    int is_low_complexity = (fixed >> 8 & 3) == 1;
    if ((fixed >> 10 & 0xFFF6) != 0xFFF0 || !is_low_complexity || !rate || channels < 1 || channels > 2) return 0;
    for (size_t at = start; at < end;) {
        if (end - at < ADTS_HEADER || big_endian(file + at, 4) >> 6 != fixed || file[at + 6] & 3) return 0;
        size_t size = big_endian(file + at + 3, 3) >> 5 & 0x1FFF;
        if (size <= ADTS_HEADER || size > end - at || !avfeed_index_append(index, at, size, AVFEED_AAC_SAMPLES)) return 0;
        at += size;
    }
    avfeed_index_set_format(index, AVFEED_AAC, rate, channels);
    index->preroll = 2;
    return index->packets >= 4; /* FFmpeg may not know fewer for AAC. */
}
