/* Reads samples from audio files, on disk or in memory. For a format that has no C decoder, and on any error,
   it falls back to Python, which reads the file or reports what is wrong with it. */
#ifndef AVFEED_WAVE_FILES_H
#define AVFEED_WAVE_FILES_H

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "changing_files.h"
#include "flac.h"
#include "lossy.h"
#include "scratch.h"
#include "span.h"
#include "wav.h"

typedef int16_t Pcm __attribute__((aligned(1), may_alias));

typedef struct {
    const char *path;      /* Either a file, */
    const uint8_t *memory; /* or bytes, or neither. */
    long long start, size; /* The byte range; a size of -1 means up to the end. */
    int headerless;        /* The bytes of a raw mono sample: 2 for int16, 4 for float. 0 for a file. */
} Source;

/* Why a clip is left to Python. `_waves/fast_path.py` has the same numbers. */
enum { NOT_GIVEN = -1, FAILED = -2, OTHER_FORMAT = -3, OTHER_RATE = -4, LONG_COMPRESSED = -5 };

/* Opening a lossy file walks all of it. Where that would rival the decoding, Python's cached index is quicker. */
static const double MIN_WHOLE_BYTES = 1 << 20, WHOLE_BYTES_PER_SECOND = 320000, MAX_WHOLE_BYTES = 1 << 28;

typedef struct {
    enum { WAV, FLAC, LOSSY } format;
    uint32_t sample_rate, channels;
    int64_t num_samples;
    int is_pcm;        /* mono, of up to 16 bits */
    const char *codec; /* of a lossy format */
} Facts;

typedef struct {
    int file;
    struct stat status; /* of `file`, when it was opened */
    Facts facts;
    uint64_t start;
    avfeed_source bytes;
    avfeed_wav wav;
    avfeed_flac flac;
    avfeed_lossy lossy;
    uint8_t head[4096];
    avfeed_scratch decoded, resampling;
    double reading; /* Seconds. */
} Reader;

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static int read_file(void *context, uint64_t offset, void *into, size_t count) {
    Reader *reader = context;
    double started = seconds_now();
    size_t done = 0;
    for (ssize_t got = 1; done < count && got > 0; done += got > 0 ? got : 0)
        got = pread(reader->file, (char *)into + done, count - done, (off_t)(reader->start + offset + done));
    reader->reading += seconds_now() - started;
    return done == count;
}

static int open_file(Reader *reader, Source source) {
    double started = seconds_now();
    reader->file = open(source.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not block. */
    int opened = reader->file >= 0 && fstat(reader->file, &reader->status) == 0 && S_ISREG(reader->status.st_mode);
    reader->reading += seconds_now() - started;
    if (!opened) return 0;
    int64_t rest = reader->status.st_size - source.start, size = source.size < 0 ? rest : source.size;
    if (size <= 0 || size > rest) return 0;
    reader->start = source.start;
    reader->bytes = (avfeed_source){size, reader->head, smaller(size, sizeof reader->head), read_file, reader};
    return read_file(reader, 0, reader->head, reader->bytes.head_size);
}

/* Starts readahead of memory-mapped bytes. A page fault would block, and read far more than is needed. */
static void readahead_range(const uint8_t *bytes, int64_t size) {
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), step = 128 << 10; /* Linux may cut a request down to this. */
    for (uintptr_t at = (uintptr_t)bytes & -page, end = (uintptr_t)bytes + size; at < end; at += step)
        madvise((void *)at, smaller(step, end - at), MADV_WILLNEED);
}

/* A count that grows whenever this thread reads from a disk. */
static long disk_reads(void) {
    struct rusage usage = {0};
#ifdef RUSAGE_THREAD
    getrusage(RUSAGE_THREAD, &usage);
#else
    getrusage(RUSAGE_SELF, &usage);
#endif
    return usage.ru_inblock + usage.ru_majflt;
}

/* Fills in `reader->facts` and returns 0, or says why not. close_source() must follow in both cases.
   `wanted` is about how many samples will be read, at `sample_rate`. */
static int open_source(Reader *reader, Source source, uint32_t sample_rate, int64_t wanted) {
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    return OTHER_FORMAT;
#endif
    if (source.memory)
        reader->bytes = (avfeed_source){source.size, source.memory + source.start, source.size, NULL, NULL};
    else if (!source.path)
        return NOT_GIVEN;
    else if (!open_file(reader, source))
        return FAILED;
    avfeed_wav *wav = &reader->wav;
    avfeed_flac *flac = &reader->flac;
    avfeed_lossy *lossy = &reader->lossy;
    if (source.headerless) {
        uint32_t encoding = source.headerless == 2 ? AVFEED_WAV_INTEGER : AVFEED_WAV_FLOAT;
        *wav = (avfeed_wav){sample_rate, 1, encoding, 8 * source.headerless, 0, reader->bytes.size / source.headerless, 0};
    }
    if (source.headerless || avfeed_wav_parse(&reader->bytes, wav))
        reader->facts = (Facts){WAV, wav->sample_rate, wav->channels, wav->num_samples, wav->channels == 1 && wav->bits == 16, NULL};
    else if (avfeed_flac_parse(&reader->bytes, flac))
        reader->facts = (Facts){FLAC, flac->sample_rate, flac->channels, flac->num_samples, flac->channels == 1 && flac->bits <= 16, NULL};
    else if (reader->bytes.size > fmin(fmax(MIN_WHOLE_BYTES, WHOLE_BYTES_PER_SECOND * wanted / sample_rate), MAX_WHOLE_BYTES))
        return LONG_COMPRESSED;
    else if (avfeed_lossy_open(&reader->bytes, lossy))
        reader->facts = (Facts){LOSSY, lossy->sample_rate, lossy->channels, lossy->num_samples, 0, lossy->codec};
    else
        return OTHER_FORMAT;
    return 0;
}

/* For a source that `is_pcm`. Returns samples that stay valid until the next call, or NULL. They must lie within it. */
static const Pcm *read_pcm(Reader *reader, int64_t first, int64_t count) {
    int is_flac = reader->facts.format == FLAC;
    uint64_t offset = reader->wav.data_offset + 2 * first;
    if (!is_flac && offset + 2 * count <= reader->bytes.head_size) return (const Pcm *)(reader->bytes.head + offset);
    int16_t *samples = avfeed_reserve(&reader->decoded, 2 * count);
    if (!samples) return NULL;
    int read = is_flac ? avfeed_flac_decode(&reader->bytes, &reader->flac, first, count, samples)
                       : avfeed_source_read(&reader->bytes, offset, samples, 2 * count);
    return read ? samples : NULL;
}

/* Decodes samples that lie within the source, counted at `rate`. Returns 0 on failure. */
static int read_floats(Reader *reader, uint32_t rate, int64_t first, int64_t count, avfeed_sink sink) {
    if (reader->facts.format == LOSSY) return avfeed_lossy_decode(&reader->lossy, rate, first, count, sink);
    if (reader->facts.format == FLAC) return avfeed_flac_decode_floats(&reader->bytes, &reader->flac, first, count, sink);
    return avfeed_wav_decode_floats(&reader->bytes, &reader->wav, first, count, sink);
}

/* Whether the file was written to since it was opened, so that two versions of it may have been mixed. */
static int was_modified(const Reader *reader) {
    struct stat now;
    if (reader->file < 0) return 0;
    return fstat(reader->file, &now) < 0 || now.st_size != reader->status.st_size || nanoseconds(now.st_mtim) != nanoseconds(reader->status.st_mtim);
}

static void close_source(Reader *reader) {
    avfeed_lossy_close(&reader->lossy);
    if (reader->file >= 0) close(reader->file);
    reader->file = -1;
}

static void free_reader(Reader *reader) { free(reader->decoded.memory), free(reader->resampling.memory); }

#endif
