/* The FLAC stream: its metadata, and where its frames lie.
 *
 * FLAC stores no frame sizes. To decode frames side by side, they are found beforehand by their sync code, number and
 * header CRC. Decoding then confirms each: it must end, with the right CRC-16, just where the next was found.
 */
#include "flac.h"

#include <stdlib.h>

#include "flac_frame.h"
#include "sink_writing.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Under AddressSanitizer, the part of the buffer that is not in use counts as outside it. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

enum {
    BATCH = 16, /* frames decoded together */
    LINE = 64,  /* bytes of a cache line */
    MAX_HEADER = 16,
    MAX_METADATA_BLOCKS = 1024,
};

/* Each decodes and checks frames whose headers have been read. `slack` is the bit position of the buffer's slack. */
int avfeed_flac_frames_avx2(frame *frames, int count, uint32_t slack);
int avfeed_flac_frames_baseline(frame *frames, int count, uint32_t slack);
/* Each is `write_floats` of flac_floats.h. */
int avfeed_flac_floats_avx2(const frame *f, size_t from, size_t count, avfeed_sink sink);
int avfeed_flac_floats_baseline(const frame *f, size_t from, size_t count, avfeed_sink sink);

int avfeed_flac_parse(const avfeed_source *source, avfeed_flac *flac) {
    uint8_t b[42];
    uint64_t offset = 0;
    if (!avfeed_source_read(source, 0, b, sizeof b)) return 0;
    if (!memcmp(b, "ID3", 3)) {
        offset = 10 + ((b[6] & 127) << 21 | (b[7] & 127) << 14 | (b[8] & 127) << 7 | (b[9] & 127));
        if (!avfeed_source_read(source, offset, b, sizeof b)) return 0;
    }
    if (memcmp(b, "fLaC", 4) || (big_endian(b + 4, 4) & 0x7FFFFFFF) != 34) return 0;
    uint64_t packed = big_endian(b + 18, 8);
    flac->block = (uint32_t)big_endian(b + 10, 2);
    flac->sample_rate = (uint32_t)(packed >> 44);
    flac->channels = (packed >> 41 & 7) + 1;
    flac->bits = (packed >> 36 & 31) + 1;
    flac->num_samples = packed & 0xFFFFFFFFF;
    int one_size = big_endian(b + 8, 2) == flac->block && flac->block >= 16;
    if (!one_size || flac->bits < 4 || flac->bits > 24 || !flac->sample_rate || !flac->num_samples) return 0;
    offset += 4;
    for (int i = 0; i < MAX_METADATA_BLOCKS && avfeed_source_read(source, offset, b, 4); i++) {
        flac->frames_offset = offset += 4 + big_endian(b + 1, 3);
        if (b[0] & 0x80) return offset < source->size;
    }
    return 0;
}

static uint64_t num_frames(const avfeed_flac *flac) { return (flac->num_samples + flac->block - 1) / flac->block; }

/* Room for two frames of uncompressed samples. A frame that is larger than that is left to libsndfile. */
static size_t frame_room(const avfeed_flac *flac) {
    return flac->channels * ((flac->bits > 16 ? 6 : 4) * (size_t)flac->block + 128);
}

typedef struct {
    size_t at, size; /* in the buffer */
    uint64_t number;
    uint32_t count, assignment;
} header;

/* Whether the bytes at `p`, after a sync code, are a frame header of this stream. It may read MAX_HEADER bytes. */
static int parse_header(const uint8_t *p, const avfeed_flac *flac, header *h) {
    static const uint32_t rates[12] = {0, 88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000};
    static const uint8_t depths[8] = {0, 8, 12, 255, 16, 20, 24, 32};
    uint32_t block_code = p[2] >> 4, rate_code = p[2] & 15, depth = depths[p[3] >> 1 & 7];
    h->assignment = p[3] >> 4;
    uint32_t channels = h->assignment < LEFT_SIDE ? h->assignment + 1 : h->assignment <= MID_SIDE ? 2 : 0;
    if (channels != flac->channels) return 0;
    if (p[3] & 1 || !block_code || rate_code == 15 || (depth && depth != flac->bits)) return 0;

    int ones = __builtin_clz(~((uint32_t)p[4] << 24)), size = 5;
    if (ones == 1 || ones > 6) return 0;
    h->number = p[4] & 0x7F >> ones;
    for (; size < 4 + ones; size++) {
        if (p[size] >> 6 != 2) return 0;
        h->number = h->number << 6 | (p[size] & 63);
    }
    h->count = block_code == 1 ? 192 : block_code <= 5 ? 144u << block_code : 1u << block_code;
    if (block_code == 6 || block_code == 7) {
        h->count = (uint32_t)big_endian(p + size, (int)block_code - 5) + 1;
        size += (int)block_code - 5;
    }
    int rate_bytes = rate_code < 12 ? 0 : rate_code == 12 ? 1 : 2;
    uint64_t rate = rate_bytes ? big_endian(p + size, rate_bytes) : rates[rate_code];
    rate *= rate_code == 12 ? 1000 : rate_code == 14 ? 10 : 1;
    size += rate_bytes;
    if ((rate_code && rate != flac->sample_rate) || h->number >= num_frames(flac)) return 0;
    uint64_t left = flac->num_samples - h->number * flac->block;
    if (h->count != (left < flac->block ? left : flac->block)) return 0;

    uint32_t crc = 0;
    for (int i = 0; i < size; i++) {
        crc ^= p[i];
        crc ^= crc << 1 ^ crc << 2; /* times x^8, modulo x^8 + x^2 + x + 1 */
        crc = (crc ^ crc >> 8 ^ crc >> 8 << 1 ^ crc >> 8 << 2) & 0xFF;
    }
    h->size = (size_t)size + 1;
    return crc == p[size];
}

/* The first sync code at or after `at`, or `size` or more if there is none. It may read into the slack. */
static size_t find_sync(const uint8_t *data, size_t at, size_t size) {
#ifdef __SSE2__
    for (; at < size; at += 48) {
        __m128i any = _mm_setzero_si128();
        for (int i = 0; i < 6; i++) {
            __m128i pairs = _mm_loadu_si128((const __m128i *)(data + at + i / 2 * 16 + i % 2));
            any = _mm_or_si128(any, _mm_cmpeq_epi16(pairs, _mm_set1_epi16((short)0xF8FF)));
        }
        if (_mm_movemask_epi8(any)) break;
    }
#endif
    for (const uint8_t *p; at < size && (p = memchr(data + at, 0xFF, size - at)); at++) {
        at = (size_t)(p - data);
        if (p[1] == 0xF8) return at;
    }
    return size;
}

/* A stretch of the file in memory. */
typedef struct {
    const avfeed_source *source;
    const avfeed_flac *flac;
    uint8_t *data;
    uint64_t offset; /* of data[0] in the file */
    size_t size, capacity;
} window;

/* Reads up to `count` more bytes. Returns 0 at the end of the file or the buffer. */
static int extend(window *w, uint64_t count) {
    uint64_t end = w->offset + w->size;
    if (count > w->source->size - end) count = w->source->size - end;
    if (count > w->capacity - w->size) count = w->capacity - w->size;
    ASAN_UNPOISON_MEMORY_REGION(w->data, w->capacity + SLACK);
    int ok = count && avfeed_source_read(w->source, end, w->data + w->size, (size_t)count);
    if (ok) w->size += (size_t)count;
    memset(w->data + w->size, 0xFF, SLACK);
    ASAN_POISON_MEMORY_REGION(w->data + w->size + SLACK, w->capacity - w->size);
    return ok;
}

/* Finds the first header from byte `at` with a number in [low, high], reading `step` bytes or more. */
static int find_header(window *w, size_t at, uint64_t low, uint64_t high, uint64_t step, header *h) {
    for (;; step *= 2) {
        size_t end = w->size;
        if (w->offset + end < w->source->size) end = end > MAX_HEADER ? end - MAX_HEADER : 0;
        for (size_t found; (found = find_sync(w->data, at, end)) < end; at = found + 1)
            if (parse_header(w->data + found, w->flac, h) && h->number >= low && h->number <= high) {
                h->at = found;
                return found + h->size <= w->size;
            }
        if (end > at) at = end;
        if (!extend(w, step)) return 0;
    }
}

/* Leaves the window, empty, at a frame shortly before frame `wanted`, or at that one. `typical` is a frame's mean size. */
static void approach(window *w, uint64_t wanted, uint64_t typical) {
    uint64_t low = w->flac->frames_offset, low_number = 0, high = w->source->size, high_number = num_frames(w->flac);
    for (int probe = 0; wanted - low_number > 6 && high - low > 8 * typical + 64; probe++) {
        /* Interpolation takes a few probes on real audio. Bisecting in between bounds the worst case. */
        double share = (double)(wanted - 3 - low_number) / (double)(high_number - low_number);
        if (probe >= 4 && probe % 2) share = 0.5;
        header h;
        w->offset = low + 1 + (uint64_t)(share * (double)(high - low - 2));
        w->size = 0;
        int found = find_header(w, 0, low_number + 1, high_number, 2 * typical + 64, &h);
        if (found && h.number <= wanted && w->offset + h.at < high) {
            low = w->offset + h.at, low_number = h.number;
        } else {
            high = w->offset;
            if (found && h.number > wanted) high_number = h.number;
        }
    }
    w->offset = low;
    w->size = 0;
}

static void drop(window *w, size_t count) {
    memmove(w->data, w->data + count, w->size - count + SLACK);
    w->offset += count;
    w->size -= count;
}

static int decode_frames(frame *frames, int count, uint32_t slack) {
#ifdef AVFEED_X86
    if (avfeed_avx2) return avfeed_flac_frames_avx2(frames, count, slack);
#endif
    return avfeed_flac_frames_baseline(frames, count, slack);
}

static int write_floats(const frame *f, size_t from, size_t count, avfeed_sink sink) {
#ifdef AVFEED_X86
    if (avfeed_avx2) return avfeed_flac_floats_avx2(f, from, count, sink);
#endif
    return avfeed_flac_floats_baseline(f, from, count, sink);
}

/* Where the samples go: to `pcm`, or if that is NULL, to `sink`. */
typedef struct {
    int16_t *pcm;
    int16_t *edges; /* room for two frames: the first and the last, which may reach outside the range */
    avfeed_sink sink;
    int32_t *subframes; /* room for those of a batch, `stride` samples apart */
    size_t stride;
} output;

static int decode_range(window *w, uint64_t start, uint64_t stop, const output *out) {
    const avfeed_flac *flac = w->flac;
    uint64_t first = start / flac->block, last = (stop - 1) / flac->block, total = num_frames(flac);
    uint64_t typical = (w->source->size - flac->frames_offset) / total;
    header next;
    approach(w, first, typical);
    if (!find_header(w, 0, 0, first, 4 * typical + 64, &next)) return 0;
    while (next.number < first) {
        if (next.at > w->capacity / 2) drop(w, next.at), next.at = 0;
        if (!find_header(w, next.at + next.size, next.number + 1, next.number + 1, 4 * typical + 64, &next)) return 0;
    }
    for (uint64_t number = first; number <= last;) {
        frame frames[BATCH];
        int count = 0;
        drop(w, next.at);
        next.at = 0;
        for (; count < BATCH && number <= last; count++, number++) {
            uint64_t position = number * flac->block, ahead = last - number + 1;
            frame *f = &frames[count];
            *f = (frame){
                .data = w->data,
                .begin = (uint32_t)(8 * next.at),
                .position = (uint32_t)(8 * (next.at + next.size)),
                .count = next.count,
                .channels = flac->channels,
                .assignment = next.assignment,
                .depth = flac->bits,
                .stride = out->stride,
            };
            if (!out->pcm) f->subframes = out->subframes + (size_t)count * flac->channels * out->stride;
            else if (position >= start && position + next.count <= stop) f->pcm = out->pcm + (position - start);
            else f->pcm = out->edges + (number == first ? 0 : flac->block);
            if (ahead > (uint64_t)(BATCH - count)) ahead = (uint64_t)(BATCH - count);
            uint64_t step = (ahead + 1) * typical + 64;
            if (number + 1 == total) extend(w, frame_room(flac));
            else if (!find_header(w, next.at + next.size, number + 1, number + 1, step, &next)) return 0;
            f->limit = (uint32_t)(8 * (number + 1 == total ? w->size : next.at));
        }
        if (!decode_frames(frames, count, (uint32_t)(8 * w->size))) return 0;
        for (int i = 0; i < count; i++) {
            const frame *f = &frames[i];
            uint64_t position = (number - (uint64_t)(count - i)) * flac->block, end = position + f->count;
            /* Only the last frame of the stream may be followed by something else, such as a tag. */
            if (f->position != f->limit && end != flac->num_samples) return 0;
            uint64_t from = position > start ? position : start, to = end < stop ? end : stop;
            size_t skipped = (size_t)(from - position), wanted = (size_t)(to - from), at = (size_t)(from - start);
            if (!out->pcm && !write_floats(f, skipped, wanted, sink_after(out->sink, at))) return 0;
            if (out->pcm && wanted < f->count) memcpy(out->pcm + at, f->pcm + skipped, wanted * sizeof *out->pcm);
        }
    }
    return 1;
}

/* `out` has either its `pcm` or its `sink`. This adds the room to work in. */
static int decode(const avfeed_source *source, const avfeed_flac *flac, uint64_t start, size_t count, output out) {
    if (start > flac->num_samples || count > flac->num_samples - start) return 0;
    if (count == 0) return 1;
    window w = {.source = source, .flac = flac, .capacity = (BATCH + 2) * frame_room(flac)};
    /* Subframes a power of two apart would all compete for the same few places in the cache. */
    out.stride = (flac->block + LINE - 1) / LINE * LINE + LINE;
    size_t room = out.stride * (out.pcm ? 2 * sizeof *out.edges : BATCH * flac->channels * sizeof *out.subframes);
    uint8_t *memory = malloc(LINE + room + w.capacity + SLACK);
    if (!memory) return 0;
    uint8_t *aligned = memory + -(uintptr_t)memory % LINE;
    out.edges = (int16_t *)aligned;
    out.subframes = (int32_t *)aligned;
    w.data = aligned + room;
    int ok = decode_range(&w, start, start + count, &out);
    free(memory);
    return ok;
}

int avfeed_flac_decode_floats(const avfeed_source *source, const avfeed_flac *flac, uint64_t start, size_t count,
                              avfeed_sink sink) {
    return sink_fits(sink, flac->channels) && decode(source, flac, start, count, (output){.sink = sink});
}

int avfeed_flac_decode(const avfeed_source *source, const avfeed_flac *flac, uint64_t start, size_t count,
                       int16_t *out) {
    return flac->channels == 1 && flac->bits <= 16 && decode(source, flac, start, count, (output){.pcm = out});
}
