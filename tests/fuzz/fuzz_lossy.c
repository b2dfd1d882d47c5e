/* Feeds damaged copies of MP3, Ogg Opus, ADTS and M4A files to the parsers and the code that cuts windows. Build it
 * with the sanitizers. It prints how many copies of MP3, Opus and AAC were accepted.
 *
 * The decoders are FFmpeg's and libopus's, so a stand-in takes their place. It reads every byte that it is given.
 */
#include "fuzzing.h"
#include "lossy.h"

enum { MAX_SAMPLES = 1 << 13 };

static long accepted[AVFEED_CODECS];

int avfeed_decoder_open(avfeed_decoder *decoder, const avfeed_audio_format *format, uint32_t rate, uint32_t channels) {
    require(!decoder->sample_rate && !decoder->samples, "a decoder is closed before it is opened");
    *decoder = (avfeed_decoder){.sample_rate = rate, .channels = channels, .step = format->codec == AVFEED_OPUS ? channels : 1};
    return 1;
}

int avfeed_decoder_decode(avfeed_decoder *decoder, const uint8_t *packet, size_t size, size_t count) {
    free(memcpy(malloc(size), packet, size));
    free(decoder->samples);
    decoder->samples = calloc(count * decoder->channels, sizeof(float));
    decoder->stride = decoder->step == 1 ? count : 1;
    return 1;
}

void avfeed_decoder_close(avfeed_decoder *decoder) {
    free(decoder->samples);
    *decoder = (avfeed_decoder){0};
}

static size_t find(const uint8_t *data, size_t size, size_t at, const char *text) {
    while (at + 4 <= size && memcmp(data + at, text, 4)) at++;
    return at + 4 <= size ? at : size;
}

/* Anywhere; near the start; or in an Ogg page's header or an MP4's. */
static size_t choose_place(const uint8_t *data, size_t size) {
    size_t way = below(4), moov = find(data, size, 0, "moov");
    if (way == 0) return below(size);
    if (way == 1) return below(size < 300 ? size : 300);
    if (moov < size) return moov + below(size - moov < 1200 ? size - moov : 1200);
    return (find(data, size, below(size), "OggS") + below(48)) % size;
}

static void repair(uint8_t *data, size_t size) {
    for (size_t at = 0; at + 27 <= size && !memcmp(data + at, "OggS", 4) && at + 27 + data[at + 26] <= size;) {
        size_t end = at + 27 + data[at + 26];
        for (size_t i = 0; i < data[at + 26]; i++) end += data[at + 27 + i];
        if (end > size) return;
        uint32_t crc = 0;
        memset(data + at + 22, 0, 4);
        for (size_t i = at; i < end; i++) {
            crc ^= (uint32_t)data[i] << 24;
            for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc >> 31) * 0x04C11DB7;
        }
        for (int i = 0; i < 4; i++) data[at + 22 + i] = (uint8_t)(crc >> 8 * i);
        at = end;
    }
}

static void try_window(avfeed_lossy *file) {
    static const uint32_t rates[] = {8000, 12000, 16000, 24000};
    uint32_t rate = rates[below(4)];
    if (below(2) || !avfeed_lossy_decodes_at(file, rate)) rate = file->sample_rate;
    uint64_t length = (2 * file->num_samples * rate + file->sample_rate) / (2 * file->sample_rate);
    uint64_t count = below((length < MAX_SAMPLES ? length : MAX_SAMPLES) + 1), way = below(3);
    uint64_t start = way == 0 ? 0 : way == 1 ? length - count : below(length - count);
    int channel = (int)below(file->channels + 2) + AVFEED_ALL;
    size_t size = count * (channel == AVFEED_ALL ? file->channels : 1) * sizeof(float);
    avfeed_sink sink = {memset(malloc(size), 1, size), count, channel};
    use_avx2((int)below(2));
    require(avfeed_lossy_decode(file, rate, start, count, sink), "the packets of an accepted file cover its samples");
    require(!size || !memchr(sink.samples, 1, size), "all of the window is written");
    require(!avfeed_lossy_decode(file, rate, length - count + 1, count, sink), "nothing is read beyond the end");
    free(sink.samples);
}

static void try_file(const avfeed_source *source) {
    avfeed_lossy file;
    avfeed_lossy_enable((avfeed_lossy_support){(1 << AVFEED_CODECS) - 1, (int)below(2)});
    if (avfeed_lossy_open(source, &file)) {
        accepted[file.packets.index.format.codec]++;
        try_window(&file);
        try_window(&file);
    }
    avfeed_lossy_close(&file);
}

int main(int argc, char **argv) {
    fuzz(argc, argv);
    printf("%ld %ld %ld\n", accepted[AVFEED_MP3], accepted[AVFEED_OPUS], accepted[AVFEED_AAC]);
    return 0;
}
