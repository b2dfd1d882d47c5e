/* Indexes an MP4 whose one track is AAC-LC, with one or two channels. Only its header is read.

   A box is a 32-bit size (1: a 64-bit one follows the type), four letters and a body, which may be further boxes. The
   packets lie in `mdat`, and `moov` describes them. In its sample table, `stsd` holds the decoder's set-up, `stts` runs
   of (count, duration), `stsz` each packet's size, `stco` or `co64` where each chunk of packets begins, and `stsc` runs
   of (first chunk, packets in each, set-up). The priming is stated by an edit list, or by iTunes' tag "iTunSMPB".

   FFmpeg gives a meaning to over a hundred types of box, wherever they lie. So any that is not listed here declines. */
#include <stdlib.h>

#include "audio_index.h"

enum { MAX_TOP_BOXES = 16, MAX_HEADER = 1 << 24, MAX_PACKET = 1 << 14, MAX_TAGGED_PRIMING = 16383 };

/* The bytes of a box's body, or what is left of them. A box that is absent has none. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
} Box;

typedef struct {
    uint64_t start, end;
} Range;

/* What the tag "iTunSMPB" states, in samples. */
typedef struct {
    int is_present;
    int64_t priming, padding;
    uint64_t samples;
} Gapless;

static Box after(Box box, size_t count) {
    return box.bytes && count <= box.size ? (Box){box.bytes + count, box.size - count} : (Box){0};
}

/* 0 if it lies outside the box. */
static uint64_t field(Box box, size_t at, int size) { return at + size <= box.size ? big_endian(box.bytes + at, size) : 0; }

static int has_text(Box box, size_t at, const char *text) {
    return at + strlen(text) <= box.size && !memcmp(box.bytes + at, text, strlen(text));
}

/* Where a type is among `types`, which are four letters each, or -1. */
static int find_type(const char *types, const uint8_t *type) {
    for (int i = 0; types[4 * i]; i++)
        if (!memcmp(types + 4 * i, type, 4)) return i;
    return -1;
}

/* Takes the first box off `rest`, and returns its type, or NULL. */
static const uint8_t *next_box(Box *rest, Box *body) {
    size_t size = field(*rest, 0, 4);
    if (size < 8 || size > rest->size) return NULL;
    *body = (Box){rest->bytes + 8, size - 8};
    *rest = after(*rest, size);
    return body->bytes - 4;
}

/* Sorts the boxes within `parent` into `found` by their `types`. Returns 0 if one is of another type, or repeated. */
static int split(Box parent, const char *types, Box *found) {
    memset(found, 0, strlen(types) / 4 * sizeof *found);
    if (!parent.bytes) return 0;
    while (parent.size) {
        Box body;
        const uint8_t *type = next_box(&parent, &body);
        if (!type) return 0;
        if (!memcmp(type, "free", 4)) continue;
        int i = find_type(types, type);
        if (i < 0 || found[i].bytes) return 0;
        found[i] = body;
    }
    return 1;
}

/* Whether both are there, in this order. FFmpeg reads a box by what it has seen before. */
static int precedes(Box first, Box second) { return first.bytes && second.bytes && first.bytes < second.bytes; }

/* The number of entries in a table that holds a version, flags, that number and the entries; 0 if it holds other. */
static size_t count_entries(Box table, size_t entry_size) {
    uint64_t count = field(table, 4, 4);
    return !field(table, 0, 4) && table.size == 8 + count * entry_size ? count : 0;
}

/* Of `mvhd` or `mdhd`, whose times take 8 bytes in version 1, and 4 in version 0. */
static int read_clock(Box header, int64_t *ticks_a_second, int64_t *duration) {
    uint64_t version = field(header, 0, 1);
    *ticks_a_second = field(header, version ? 20 : 12, 4);
    *duration = (int64_t)(version ? field(header, 24, 8) : field(header, 16, 4));
    return version <= 1 && *ticks_a_second > 0 && *ticks_a_second <= INT32_MAX;
}

/* Takes a descriptor off `rest`: a tag, a size in groups of 7 bits, and the body, which it returns. */
static Box next_descriptor(Box *rest, unsigned tag) {
    size_t size = 0, at = 1;
    do size = size << 7 | (field(*rest, at, 1) & 127);
    while (field(*rest, at++, 1) & 128 && at < 5);
    Box body = after(*rest, at);
    if (field(*rest, 0, 1) != tag || size > body.size) return (Box){0};
    *rest = after(body, size);
    return (Box){body.bytes, size};
}

/* The set-up is within three descriptors. Its bits are the profile (5), rate (4), channels (4) and three flags. */
static int read_format(Box stsd, avfeed_audio_index *index) {
    enum { STREAM = 3, DECODER, SET_UP, MPEG4_AUDIO = 0x40, LOW_COMPLEXITY = 2 };
    Box mp4a, parts[2];
    if (field(stsd, 0, 8) != 1 || !split(after(stsd, 8), "mp4a", &mp4a)) return 0;
    int is_plain_entry = field(mp4a, 6, 4) == 0x10000 && field(mp4a, 16, 2) <= 2; /* data in this file; version 0 */
    if (!is_plain_entry || !split(after(mp4a, 28), "esdsbtrt", parts)) return 0;
    Box rest = after(parts[0], 4), stream = next_descriptor(&rest, STREAM);
    rest = after(stream, 3);
    Box decoder = next_descriptor(&rest, DECODER);
    rest = after(decoder, 13);
    Box set_up = next_descriptor(&rest, SET_UP);
    uint32_t bits = field(set_up, 0, 2), rate = avfeed_aac_rate(bits >> 7), channels = bits >> 3 & 15;
    if (field(stream, 2, 1) & 0xE0 || field(decoder, 0, 1) != MPEG4_AUDIO) return 0;
    if (bits >> 11 != LOW_COMPLEXITY || !rate || channels < 1 || channels > 2 || bits & 7) return 0;
    if (set_up.size > sizeof index->format.extradata) return 0;
    avfeed_index_set_format(index, AVFEED_AAC, rate, channels);
    memcpy(index->format.extradata, set_up.bytes, set_up.size);
    index->format.extradata_size = set_up.size;
    return 1;
}

/* The duration of all packets, or 0 unless each but the last has that of a frame. */
static int64_t total_duration(Box stts, size_t packets) {
    size_t runs = count_entries(stts, 8);
    uint64_t counted = 0, total = 0;
    for (size_t run = 0; run < runs; run++) {
        uint64_t count = field(stts, 8 + 8 * run, 4), duration = field(stts, 12 + 8 * run, 4);
        int may_be_short = run + 1 == runs && count == 1;
        if (!count || !duration || duration > AVFEED_AAC_SAMPLES || (duration < AVFEED_AAC_SAMPLES && !may_be_short)) return 0;
        counted += count;
        total += count * duration;
    }
    return counted == packets ? (int64_t)total : 0;
}

static int list_packets(Box stsz, Box stsc, Box offsets, int offset_size, Range mdat, avfeed_audio_index *index) {
    size_t packets = count_entries(after(stsz, 4), 4); /* Its first field is 0 unless all have one size. */
    size_t runs = count_entries(stsc, 12), chunks = count_entries(offsets, offset_size);
    if (field(stsc, 8, 4) != 1) return 0;
    size_t chunk = 0;
    for (size_t run = 0; run < runs; run++) {
        Box entry = after(stsc, 8 + 12 * run);
        uint64_t stop = run + 1 < runs ? field(entry, 12, 4) - 1 : chunks, in_each = field(entry, 4, 4);
        if (stop <= chunk || stop > chunks || !in_each || field(entry, 8, 4) != 1) return 0;
        for (; chunk < stop; chunk++) {
            uint64_t offset = field(offsets, 8 + chunk * offset_size, offset_size);
            if (offset < mdat.start || offset > mdat.end || in_each > packets - index->packets) return 0;
            for (uint64_t i = 0; i < in_each; i++) {
                uint64_t size = field(stsz, 12 + 4 * index->packets, 4);
                if (!size || size > MAX_PACKET || size > mdat.end - offset) return 0;
                if (!avfeed_index_append(index, offset, size, AVFEED_AAC_SAMPLES)) return 0;
                offset += size;
            }
        }
    }
    return packets && index->packets == packets;
}

/* Returns the packets' duration, or 0. */
static int64_t read_sample_table(Box stbl, Range mdat, avfeed_audio_index *index) {
    enum { STSD, STTS, STSZ, STSC, STCO, CO64, SGPD, SBGP, TYPES };
    Box tables[TYPES];
    if (!split(stbl, "stsdsttsstszstscstcoco64sgpdsbgp", tables) || !read_format(tables[STSD], index)) return 0;
    for (int i = SGPD; i <= SBGP; i++)
        if (tables[i].bytes && !has_text(tables[i], 4, "roll")) return 0;
    int is_wide = tables[CO64].bytes != NULL;
    if (is_wide && tables[STCO].bytes) return 0;
    if (!list_packets(tables[STSZ], tables[STSC], tables[is_wide ? CO64 : STCO], is_wide ? 8 : 4, mdat, index)) return 0;
    return total_duration(tables[STTS], index->packets);
}

/* Returns the track's duration in samples, or 0. */
static int64_t read_media(Box mdia, Range mdat, avfeed_audio_index *index) {
    enum { MDHD, HDLR, MINF };
    enum { SMHD, DINF, STBL };
    static const char in_this_file[] = "\0\0\0\34dref\0\0\0\0\0\0\0\1\0\0\0\14url \0\0\0\1";
    Box media[3], info[3];
    int64_t rate, stated;
    if (!split(mdia, "mdhdhdlrminf", media) || !split(media[MINF], "smhddinfstbl", info)) return 0;
    if (!precedes(media[MDHD], media[MINF]) || !precedes(media[HDLR], media[MINF])) return 0;
    if (!read_clock(media[MDHD], &rate, &stated) || !has_text(media[HDLR], 8, "soun") || media[HDLR].size < 24) return 0;
    if (info[DINF].size != sizeof in_this_file - 1 || memcmp(info[DINF].bytes, in_this_file, info[DINF].size)) return 0;
    int64_t duration = read_sample_table(info[STBL], mdat, index);
    return rate == index->format.sample_rate && duration == stated ? duration : 0;
}

/* Takes a space and so many hexadecimal digits off `text`. Leaves it without bytes if it begins otherwise. */
static uint64_t next_number(Box *text, size_t digits) {
    static const char letters[16] = "0123456789ABCDEF";
    uint64_t number = 0;
    int is_valid = has_text(*text, 0, " ");
    for (size_t i = 1; is_valid && i <= digits; i++) {
        const char *letter = memchr(letters, (int)field(*text, i, 1), sizeof letters);
        is_valid = letter != NULL;
        if (is_valid) number = number << 4 | (letter - letters);
    }
    *text = is_valid ? after(*text, 1 + digits) : (Box){0};
    return number;
}

static int read_gapless(Box text, Gapless *gapless) {
    uint64_t reserved = next_number(&text, 8);
    gapless->priming = next_number(&text, 8);
    gapless->padding = next_number(&text, 8);
    gapless->samples = next_number(&text, 16);
    gapless->is_present = 1;
    return !reserved && has_text(text, 0, " ") && gapless->priming <= MAX_TAGGED_PRIMING;
}

/* A tag's value is in `data`, after 8 bytes. A tag of type "----" has a name, after 4. */
static int read_tags(Box udta, Gapless *gapless) {
    enum { HDLR, ILST };
    enum { MEAN, NAME, DATA };
    Box meta, parts[2], item, fields[3];
    if (!udta.size) return 1;
    if (!split(udta, "meta", &meta) || field(meta, 0, 4) || !split(after(meta, 4), "hdlrilst", parts)) return 0;
    if (!has_text(meta, 8, "hdlr") || !has_text(parts[HDLR], 8, "mdir") || parts[HDLR].size < 24) return 0;
    int has_cover = 0;
    for (Box rest = parts[ILST]; rest.size;) {
        const uint8_t *type = next_box(&rest, &item);
        if (!type) return 0;
        if (memcmp(type, "----", 4)) {
            int is_known = type[0] == 0xA9 || find_type("covraARTtrkndiskgnrecpilpgaptmpodescldescprt", type) >= 0;
            if (!is_known || !split(item, "data", fields) || fields[0].size <= 8) return 0;
            has_cover |= !memcmp(type, "covr", 4);
            continue;
        }
        if (!split(item, "meannamedata", fields) || fields[MEAN].size <= 4 || fields[NAME].size <= 4) return 0;
        if (fields[DATA].size <= 8 || item.size != 24 + fields[MEAN].size + fields[NAME].size + fields[DATA].size) return 0;
        if (!has_text(fields[NAME], 4, "iTunSMPB")) continue;
        /* FFmpeg applies the tag to its latest stream, and a cover is one. */
        if (gapless->is_present || has_cover || fields[NAME].size != 12) return 0;
        if (!read_gapless(after(fields[DATA], 8), gapless)) return 0;
    }
    return 1;
}

/* Of a list with one edit at normal speed: its duration in the movie's ticks, and its start in the track's. */
static int read_edit(Box edts, uint64_t *duration, uint64_t *start) {
    Box elst;
    if (!split(edts, "elst", &elst)) return 0;
    int size = field(elst, 0, 1) ? 8 : 4;
    *duration = field(elst, 8, size);
    *start = field(elst, 8 + size, size);
    return field(elst, 0, 1) <= 1 && field(elst, 4, 4) == 1 && elst.size == 12u + 2 * size &&
           field(elst, 8 + 2 * size, 4) == 0x10000 && *duration <= INT32_MAX;
}

/* Leaves out the packets after the edit, and moves `end` up to its end. Returns the priming, or -1. */
static int64_t apply_edit(Box edts, int64_t movie_rate, int64_t *end, avfeed_audio_index *index) {
    uint64_t ticks, start, rate = index->format.sample_rate;
    if (!read_edit(edts, &ticks, &start) || start > rate) return -1; /* FFmpeg keeps only a second before the start. */
    int64_t stop = start + (ticks * rate + movie_rate / 2) / movie_rate;
    size_t packets = (stop + AVFEED_AAC_SAMPLES - 1) / AVFEED_AAC_SAMPLES;
    if (stop < *end) *end = stop;
    if (packets < index->packets) index->packets = packets;
    index->num_samples = index->packets * AVFEED_AAC_SAMPLES;
    return start;
}

/* The padding that libavformat 63 drops, given what follows the track's end. -1 where its releases disagree. */
static int64_t dropped_padding(int64_t beyond_end, int has_edit, Gapless tag, const avfeed_audio_index *index) {
    if (has_edit) return tag.is_present ? -1 : beyond_end;
    int is_tag_valid = tag.samples < (uint64_t)index->num_samples && tag.padding < AVFEED_AAC_SAMPLES;
    return !beyond_end && is_tag_valid ? tag.padding : -1;
}

static int read_movie(Box moov, Range mdat, int drops_padding, avfeed_audio_index *index) {
    enum { MVHD, TRAK, UDTA, IODS };
    enum { TKHD, EDTS, MDIA };
    Box movie[4], track[3];
    Gapless tag = {0};
    int64_t movie_rate, movie_duration;
    if (!split(moov, "mvhdtrakudtaiods", movie) || !split(movie[TRAK], "tkhdedtsmdia", track)) return 0;
    if (!precedes(movie[MVHD], movie[TRAK]) || precedes(movie[UDTA], movie[TRAK])) return 0;
    if (!read_clock(movie[MVHD], &movie_rate, &movie_duration) || !precedes(track[TKHD], track[MDIA])) return 0;
    int64_t end = read_media(track[MDIA], mdat, index);
    if (!end || !read_tags(movie[UDTA], &tag)) return 0;
    int has_edit = track[EDTS].bytes != NULL;
    int64_t priming = has_edit ? apply_edit(track[EDTS], movie_rate, &end, index) : tag.priming;
    if (priming < 0 || (tag.priming && tag.priming != priming)) return 0;
    int64_t beyond_end = index->num_samples - end;
    if (beyond_end >= AVFEED_AAC_SAMPLES || end - priming < 2 * AVFEED_AAC_SAMPLES) return 0;
    int64_t padding = drops_padding ? dropped_padding(beyond_end, has_edit, tag, index) : 0;
    index->start = has_edit ? 0 : priming;
    index->preroll = 2;
    return padding >= 0 && avfeed_index_trim(index, priming, padding);
}

/* Finds the bodies of `moov` and `mdat`. */
static int walk_file(const avfeed_source *source, Range *moov, Range *mdat) {
    uint64_t at = 0;
    for (int count = 0; at < source->size; count++) {
        uint8_t head[16] = {0};
        uint64_t room = source->size - at;
        if (count == MAX_TOP_BOXES || !avfeed_source_read(source, at, head, room < 16 ? room : 16)) return 0;
        uint64_t header = big_endian(head, 4) == 1 ? 16 : 8, size = header == 16 ? big_endian(head + 8, 8) : big_endian(head, 4);
        if (size < header || size > room) return 0;
        Range *body = !memcmp(head + 4, "moov", 4) ? moov : !memcmp(head + 4, "mdat", 4) ? mdat : NULL;
        if (count == 0) {
            if (memcmp(head + 4, "ftyp", 4) || size < 16) return 0;
            if (find_type("M4A M4B mp41mp42isomiso23gp43gp53gp6", head + 8) < 0) return 0;
        } else if (body) {
            if (body->end) return 0;
            *body = (Range){at + header, at + size};
        } else if (find_type("freeskip", head + 4) < 0) {
            return 0;
        }
        at += size;
    }
    return moov->end > moov->start && mdat->end;
}

int avfeed_index_m4a(const avfeed_source *source, int drops_padding, avfeed_audio_index *index) {
    Range moov = {0}, mdat = {0};
    if (!walk_file(source, &moov, &mdat) || moov.end - moov.start > MAX_HEADER) return 0;
    size_t size = moov.end - moov.start;
    uint8_t *header = malloc(size);
    int ok = header && avfeed_source_read(source, moov.start, header, size) &&
             read_movie((Box){header, size}, mdat, drops_padding, index);
    free(header);
    return ok;
}
