/* Indexes Opus in Ogg (RFC 3533 and 7845), of one stream with one or two channels.

   A page is "OggS", a version, flags, a granule position (8 bytes), the stream's number, the page's, a CRC (4 each), a
   count of segments, their sizes, and the segments. A packet ends with its first segment under 255 bytes, perhaps on a
   later page. The granule position counts the samples up to the last packet that the page ends, and is -1 if it ends
   none. On the last page it leaves out the padding. The first two packets, "OpusHead" and "OpusTags", each end a page. */
#include <stdlib.h>

#include "audio_index.h"

enum { PAGE_HEADER = 27, CRC_OFFSET = 22, CONTINUED = 1, FIRST_PAGE = 2, LAST_PAGE = 4, SHORTEST_FRAME = 120 };

typedef struct {
    const uint8_t *file;
    avfeed_audio_index *index;
    size_t packets; /* whole ones so far, with the two headers */
    size_t pending; /* bytes at the end of the spill, of a packet that goes on */
    size_t spill_capacity;
} Stream;

static uint32_t crc_tables[8][256]; /* [n][byte] is the CRC of that byte and n zeros */

__attribute__((constructor)) static void fill_crc_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte << 24;
        for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc >> 31 ? 0x04C11DB7 : 0);
        crc_tables[0][byte] = crc;
    }
    for (int n = 1; n < 8; n++)
        for (int byte = 0; byte < 256; byte++)
            crc_tables[n][byte] = crc_tables[n - 1][byte] << 8 ^ crc_tables[0][crc_tables[n - 1][byte] >> 24];
}

static uint32_t continue_crc(uint32_t crc, const uint8_t *bytes, size_t size) {
    for (; size >= 8; bytes += 8, size -= 8) {
        uint32_t next = 0;
        for (int i = 4; i < 8; i++) next ^= crc_tables[7 - i][bytes[i]];
        for (int i = 0; i < 4; i++) next ^= crc_tables[7 - i][bytes[i] ^ (crc >> (24 - 8 * i) & 255)];
        crc = next;
    }
    for (; size; size--) crc = crc << 8 ^ crc_tables[0][crc >> 24 ^ *bytes++];
    return crc;
}

/* The size of the whole and intact page here, or 0. */
static size_t page_size(const uint8_t *page, size_t room) {
    if (room < PAGE_HEADER || memcmp(page, "OggS\0", 5)) return 0;
    size_t segments = page[26], size = PAGE_HEADER + segments;
    if (!segments || size > room) return 0;
    for (size_t i = 0; i < segments; i++) size += page[PAGE_HEADER + i];
    if (size > room) return 0;
    uint32_t crc = continue_crc(continue_crc(0, page, CRC_OFFSET), (const uint8_t[4]){0}, 4);
    crc = continue_crc(crc, page + CRC_OFFSET + 4, size - CRC_OFFSET - 4);
    return crc == little_endian(page + CRC_OFFSET, 4) ? size : 0;
}

/* "OpusHead", a version, channels, samples to skip (2 bytes), the source's rate (4), a gain (2), a channel mapping. */
static int read_head(const uint8_t *packet, size_t size, avfeed_audio_index *index) {
    if (size != AVFEED_OPUS_HEAD_SIZE || memcmp(packet, "OpusHead\1", 9)) return 0;
    if (packet[9] < 1 || packet[9] > 2 || packet[18]) return 0;
    avfeed_index_set_format(index, AVFEED_OPUS, AVFEED_OPUS_RATE, packet[9]);
    memcpy(index->format.extradata, packet, size);
    index->format.extradata_size = size;
    return 1;
}

/* "OpusTags", the vendor's name, a count of comments, and the comments. Each text follows its length. */
static int are_tags(const uint8_t *packet, size_t size) {
    if (size < 16 || memcmp(packet, "OpusTags", 8)) return 0;
    uint64_t at = 12 + little_endian(packet + 8, 4) + 4;
    if (at > size) return 0;
    for (uint64_t count = little_endian(packet + at - 4, 4); count; count--) {
        if (at + 4 > size) return 0;
        at += 4 + little_endian(packet + at, 4);
    }
    return at <= size;
}

/* RFC 6716, section 3.1. */
static unsigned packet_samples(const uint8_t *packet, size_t size) {
    static const uint16_t speech[4] = {480, 960, 1920, 2880};
    if (!size || ((packet[0] & 3) == 3 && size < 2)) return 0;
    unsigned mode = packet[0] >> 3, code = packet[0] & 3;
    unsigned frame = mode < 12 ? speech[mode & 3] : mode < 16 ? speech[mode & 1] : SHORTEST_FRAME << (mode & 3);
    return frame * (code == 0 ? 1 : code < 3 ? 2 : packet[1] & 63);
}

static int add_to_spill(Stream *stream, const uint8_t *bytes, size_t size) {
    avfeed_audio_index *index = stream->index;
    if (index->spill_size + size > stream->spill_capacity) {
        stream->spill_capacity = 2 * (index->spill_size + size);
        uint8_t *spill = realloc(index->spill, stream->spill_capacity);
        if (!spill) return 0;
        index->spill = spill;
    }
    memcpy(index->spill + index->spill_size, bytes, size);
    index->spill_size += size;
    stream->pending += size;
    return 1;
}

/* These bytes end a packet. */
static int end_packet(Stream *stream, const uint8_t *packet, size_t size) {
    avfeed_audio_index *index = stream->index;
    int64_t offset = packet - stream->file;
    if (stream->pending) {
        if (!add_to_spill(stream, packet, size)) return 0;
        size = stream->pending;
        offset = ~(int64_t)(index->spill_size - size);
        packet = index->spill + ~offset;
        stream->pending = 0;
    }
    size_t number = stream->packets++;
    if (number < 2) {
        index->spill_size = 0;
        return number == 0 ? read_head(packet, size, index) : are_tags(packet, size);
    }
    unsigned samples = packet_samples(packet, size);
    return samples && samples <= AVFEED_MAX_OPUS_SAMPLES && avfeed_index_append(index, offset, size, samples);
}

static int read_packets(Stream *stream, const uint8_t *page) {
    size_t segments = page[26], size = 0;
    const uint8_t *packet = page + PAGE_HEADER + segments;
    for (size_t i = 0; i < segments; i++) {
        size += page[PAGE_HEADER + i];
        if (page[PAGE_HEADER + i] == 255) continue;
        if ((stream->packets < 2 && i + 1 < segments) || !end_packet(stream, packet, size)) return 0;
        packet += size;
        size = 0;
    }
    return !size || add_to_spill(stream, packet, size);
}

/* Half a second, in packets of the median length. */
static int64_t preroll_packets(const avfeed_audio_index *index) {
    size_t tally[AVFEED_MAX_OPUS_SAMPLES / SHORTEST_FRAME + 1] = {0}, seen = 0;
    for (size_t i = 0; i < index->packets; i++) tally[index_column(index, AVFEED_COUNT)[i] / SHORTEST_FRAME]++;
    int64_t lower = 0, upper = 0;
    while (seen <= index->packets / 2) {
        if (seen <= (index->packets - 1) / 2) lower++;
        seen += tally[++upper];
    }
    int64_t median = (lower + upper) * SHORTEST_FRAME / 2;
    return (AVFEED_OPUS_RATE / 2 + median - 1) / median;
}

int avfeed_index_ogg_opus(const uint8_t *file, size_t size, avfeed_audio_index *index) {
    Stream stream = {file, index, 0, 0, 0};
    int64_t granule = 0;
    for (size_t at = 0, number = 0; at < size; number++) {
        const uint8_t *page = file + at;
        size_t length = page_size(page, size - at), packets_before = stream.packets;
        if (!length) return 0;
        at += length;
        int flags = (stream.pending ? CONTINUED : 0) | (number ? 0 : FIRST_PAGE) | (at == size ? LAST_PAGE : 0);
        if (page[5] != flags || memcmp(page + 14, file + 14, 4) || little_endian(page + 18, 4) != number) return 0;
        if (!read_packets(&stream, page)) return 0;
        granule = (int64_t)little_endian(page + 6, 8);
        int64_t counted = stream.packets == packets_before ? -1 : index->num_samples;
        if (granule != counted && (at < size || counted < 0)) return 0;
    }
    if (stream.pending || !index->packets) return 0;
    /* Padding of more than one packet moves FFmpeg's timestamps. */
    if (granule > index->num_samples || granule < index_column(index, AVFEED_POSITION)[index->packets - 1]) return 0;
    index->preroll = preroll_packets(index);
    return avfeed_index_trim(index, little_endian(index->format.extradata + 10, 2), index->num_samples - granule);
}
