/* Reads mono 16-bit samples from WAV and FLAC files, on disk or in memory. For any other format, and on any error,
   it falls back to Python, which reads the file or reports what is wrong with it. */
#ifndef AVFEED_WAVE_FILES_H
#define AVFEED_WAVE_FILES_H

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "flac.h"
#include "wav.h"

typedef int16_t Pcm __attribute__((aligned(1), may_alias));

typedef struct {
    const char *path;      /* Either a file, */
    const uint8_t *memory; /* or bytes, or neither. */
    long long start, size; /* The byte range; a size of -1 means up to the end. */
    int headerless;        /* Raw 16-bit samples. */
} Source;

typedef struct {
    int file, is_flac;
    uint64_t start;
    avfeed_source bytes;
    avfeed_wav wav;
    avfeed_flac flac;
    uint8_t head[4096];
    int16_t *samples; /* Kept from clip to clip, so that it stays in the cache. */
    int64_t capacity;
    double reading; /* Seconds. */
} Reader;

AVFEED_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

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
    struct stat status;
    double started = seconds_now();
    reader->file = open(source.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not block. */
    int opened = reader->file >= 0 && fstat(reader->file, &status) == 0 && S_ISREG(status.st_mode);
    reader->reading += seconds_now() - started;
    if (!opened) return 0;
    int64_t rest = status.st_size - source.start, size = source.size < 0 ? rest : source.size;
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

/* Returns the number of samples, or -1. close_source() must follow in both cases. */
static int64_t open_source(Reader *reader, Source source, uint32_t sample_rate) {
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    return -1;
#endif
    if (source.memory)
        reader->bytes = (avfeed_source){source.size, source.memory + source.start, source.size, NULL, NULL};
    else if (!source.path || !open_file(reader, source))
        return -1;
    avfeed_wav *wav = &reader->wav;
    reader->is_flac = 0;
    if (source.headerless) {
        wav->data_offset = 0;
        return reader->bytes.size / 2;
    }
    if (avfeed_wav_parse(&reader->bytes, wav))
        return wav->sample_rate == sample_rate && wav->channels == 1 && wav->bits == 16 ? (int64_t)wav->num_samples : -1;
    reader->is_flac = avfeed_flac_parse(&reader->bytes, &reader->flac) && reader->flac.channels == 1 && reader->flac.bits <= 16;
    return reader->is_flac && reader->flac.sample_rate == sample_rate ? (int64_t)reader->flac.num_samples : -1;
}

/* Returns samples that stay valid until the next call, or NULL. They must lie within the source. */
static const Pcm *read_samples(Reader *reader, int64_t first, int64_t count) {
    if (count <= 0) return NULL;
    uint64_t offset = reader->wav.data_offset + 2 * first;
    if (!reader->is_flac && offset + 2 * count <= reader->bytes.head_size) return (const Pcm *)(reader->bytes.head + offset);
    if (count > reader->capacity) {
        free(reader->samples);
        reader->samples = malloc(2 * count);
        reader->capacity = reader->samples ? count : 0;
        if (!reader->samples) return NULL;
    }
    int read = reader->is_flac ? avfeed_flac_decode(&reader->bytes, &reader->flac, first, count, reader->samples)
                               : avfeed_source_read(&reader->bytes, offset, reader->samples, 2 * count);
    return read ? reader->samples : NULL;
}

static void close_source(Reader *reader) {
    if (reader->file >= 0) close(reader->file);
    reader->file = -1;
}

static void free_reader(Reader *reader) { free(reader->samples); }

#endif
