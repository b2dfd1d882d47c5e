/* The bytes of one file, as the audio parsers see them: some already in memory, the rest fetched on demand. */
#ifndef AVFEED_SOURCE_H
#define AVFEED_SOURCE_H

#include <string.h>

#include "common.h"

typedef struct {
    uint64_t size;       /* of the whole file */
    const uint8_t *head; /* its first `head_size` bytes; 4 KB spares the parsers any further read, as a rule */
    size_t head_size;    /* may be 0, or `size` */
    /* Fills `into` with exactly `count` bytes and returns non-zero. May be NULL if `head` is the whole file. */
    int (*read)(void *context, uint64_t offset, void *into, size_t count);
    void *context;
} avfeed_source;

/* Copies bytes of the file. Returns 0 if they lie outside it or cannot be read. */
static inline int avfeed_source_read(const avfeed_source *source, uint64_t offset, void *into, size_t count) {
    if (offset > source->size || count > source->size - offset) return 0;
    if (count == 0) return 1;
    if (offset + count > source->head_size) return source->read && source->read(source->context, offset, into, count);
    memcpy(into, source->head + offset, count);
    return 1;
}

AVFEED_INLINE uint64_t big_endian(const uint8_t *bytes, int size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | *bytes++;
    return value;
}

AVFEED_INLINE uint64_t little_endian(const uint8_t *bytes, int size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | bytes[size];
    return value;
}

#endif
