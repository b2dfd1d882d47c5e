/* Tells the format by a file's first bytes, and finds the audio between its tags as _media/audio/tags.py does.

   An ID3v2 tag comes first: "ID3", a version (2 bytes), flags, and the size of its body in four groups of 7 bits. An
   ID3v1 tag is the last 128 bytes, and begins with "TAG". Files with tags of other kinds are declined. */
#include "lossy.h"

#include <stdlib.h>

enum { ID3V2_HEADER = 10, ID3V1_SIZE = 128, ID3V1_EXTENSION = 227, MAX_TAGS = 4, MAX_ZEROS = 1024 };
enum { MAX_GAP = 1 << 13, DROPS_PADDING = 1 << AVFEED_CODECS };
#define MAX_IN_MEMORY ((uint64_t)1 << 30)

const char *const avfeed_codec_names[AVFEED_CODECS] = {"mp3", "opus", "aac"};

static unsigned enabled; /* one word, so that other threads see all of a change or none */

void avfeed_lossy_enable(avfeed_lossy_support support) {
    __atomic_store_n(&enabled, support.codecs | (support.drops_padding ? DROPS_PADDING : 0), __ATOMIC_RELEASE);
}

/* Reads the file from `start` on into memory, unless it is there already. */
static const uint8_t *load(avfeed_lossy *file, uint64_t start) {
    avfeed_source *source = &file->packets.source;
    if (source->head_size >= source->size) return source->head;
    file->bytes = source->size <= MAX_IN_MEMORY ? malloc(source->size) : NULL;
    if (!file->bytes || !avfeed_source_read(source, start, file->bytes + start, source->size - start)) return NULL;
    *source = (avfeed_source){source->size, file->bytes, source->size, NULL, NULL};
    return file->bytes;
}

static int has_text_before(const uint8_t *bytes, size_t start, size_t end, size_t distance, const char *text) {
    return end - start >= distance && !memcmp(bytes + end - distance, text, strlen(text));
}

/* Whether `bytes[start:end]` may end with APE, Lyrics3, ID3v2 or extended ID3v1. */
static int ends_with_rare_tag(const uint8_t *bytes, size_t start, size_t end) {
    return has_text_before(bytes, start, end, 32, "APETAGEX") || has_text_before(bytes, start, end, 9, "LYRICS") ||
           has_text_before(bytes, start, end, ID3V2_HEADER, "3DI") ||
           has_text_before(bytes, start, end, ID3V1_SIZE + ID3V1_EXTENSION, "TAG+");
}

static int ends_with_tag(const uint8_t *bytes, size_t start, size_t end) {
    return ends_with_rare_tag(bytes, start, end) || has_text_before(bytes, start, end, ID3V1_SIZE, "TAG");
}

/* Moves `start` past any ID3v2 tags, and gives the bytes that follow them. */
static int skip_tags(const avfeed_source *source, uint64_t *start, uint8_t head[ID3V2_HEADER]) {
    for (int tags = 0; tags <= MAX_TAGS && avfeed_source_read(source, *start, head, ID3V2_HEADER); tags++) {
        if (memcmp(head, "ID3", 3)) return 1;
        uint64_t size = 0;
        for (int i = 6; i < ID3V2_HEADER; i++) size = size << 7 | (head[i] & 127);
        int has_footer = head[5] & 0x10;
        *start += ID3V2_HEADER + size + (has_footer ? ID3V2_HEADER : 0);
    }
    return 0;
}

static int index_bare_stream(avfeed_lossy *file, unsigned codecs) {
    uint8_t head[ID3V2_HEADER];
    uint64_t start = 0, end = file->packets.source.size;
    if (!skip_tags(&file->packets.source, &start, head)) return 0;
    int is_padded = start && !head[0]; /* Some taggers leave zeros after their tag. */
    int is_mp3 = is_padded || (head[0] == 0xFF && (head[1] & 0xE6) == 0xE2);
    int is_adts = head[0] == 0xFF && (head[1] & 0xF6) == 0xF0;
    if (!(is_mp3 || is_adts) || !(codecs >> (is_mp3 ? AVFEED_MP3 : AVFEED_AAC) & 1)) return 0;
    const uint8_t *bytes = load(file, start);
    if (!bytes || end - start < ID3V1_SIZE + ID3V1_EXTENSION || ends_with_rare_tag(bytes, start, end)) return 0;
    if (has_text_before(bytes, start, end, ID3V1_SIZE, "TAG")) end -= ID3V1_SIZE;
    if (ends_with_tag(bytes, start, end)) return 0;
    for (int zeros = 0; zeros < MAX_ZEROS && start < end && !bytes[start]; zeros++) start++;
    return (is_mp3 ? avfeed_index_mp3 : avfeed_index_adts)(bytes, start, end, &file->packets.index);
}

static int index_file(avfeed_lossy *file, avfeed_lossy_support support) {
    const avfeed_source *source = &file->packets.source;
    uint8_t head[36]; /* up to the name in the first packet of an Ogg file */
    if (!avfeed_source_read(source, 0, head, sizeof head)) return 0;
    if (!memcmp(head + 4, "ftyp", 4) && !head[0])
        return support.codecs >> AVFEED_AAC & 1 && avfeed_index_m4a(source, support.drops_padding, &file->packets.index);
    if (memcmp(head, "OggS", 4)) return index_bare_stream(file, support.codecs);
    if (memcmp(head + 28, "OpusHead", 8) || !(support.codecs >> AVFEED_OPUS & 1)) return 0;
    const uint8_t *bytes = load(file, 0);
    return bytes && !ends_with_tag(bytes, 0, source->size) && avfeed_index_ogg_opus(bytes, source->size, &file->packets.index);
}

int avfeed_lossy_open_with(const avfeed_source *source, avfeed_lossy_support support, avfeed_lossy *file) {
    *file = (avfeed_lossy){.packets = {.source = *source, .max_gap = MAX_GAP}};
    const avfeed_audio_index *index = &file->packets.index;
    /* Python takes the format of AAC and Opus from their first packet, as a header does not always tell HE-AAC. */
    if (!index_file(file, support) || (index->format.codec != AVFEED_MP3 && !avfeed_packets_begin(&file->packets))) {
        avfeed_lossy_close(file);
        return 0;
    }
    file->sample_rate = index->format.sample_rate;
    file->channels = index->format.channels;
    file->num_samples = index->num_samples;
    file->codec = avfeed_codec_names[index->format.codec];
    return 1;
}

int avfeed_lossy_open(const avfeed_source *source, avfeed_lossy *file) {
    unsigned bits = __atomic_load_n(&enabled, __ATOMIC_ACQUIRE);
    return avfeed_lossy_open_with(source, (avfeed_lossy_support){bits & ~DROPS_PADDING, (bits & DROPS_PADDING) != 0}, file);
}

int avfeed_lossy_decodes_at(const avfeed_lossy *file, uint32_t rate) { return avfeed_decodes_at(&file->packets.index.format, rate); }

int avfeed_lossy_decode(avfeed_lossy *file, uint32_t rate, uint64_t start, size_t count, avfeed_sink sink) {
    return avfeed_packets_decode(&file->packets, rate, start, count, sink);
}

void avfeed_lossy_close(avfeed_lossy *file) {
    avfeed_decoder_close(&file->packets.decoder);
    avfeed_index_free(&file->packets.index);
    free(file->bytes);
    *file = (avfeed_lossy){0};
}
