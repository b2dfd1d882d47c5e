/* A vector FLAC decoder for streams of up to 24 bits, with one block size and a stated length.
 *
 * All functions return 1 or 0. 0 means "fall back": another kind of stream, damage of any sort, or a failed read.
 * The caller then goes to libsndfile, which decodes the file or says what is wrong. They keep no state.
 */
#ifndef AVFEED_FLAC_H
#define AVFEED_FLAC_H

#include "source.h"
#include "wave_sink.h"

typedef struct {
    uint32_t sample_rate, channels, bits;
    uint32_t block;         /* samples in each frame but the last */
    uint64_t num_samples;   /* per channel */
    uint64_t frames_offset; /* where the metadata ends */
} avfeed_flac;

int avfeed_flac_parse(const avfeed_source *source, avfeed_flac *flac);

/* Decodes samples [start, start + count). It reads little more than the frames that hold them, and checks the CRCs of
 * those. After a 0, the output is undefined. */
int avfeed_flac_decode_floats(const avfeed_source *source, const avfeed_flac *flac, uint64_t start, size_t count,
                              avfeed_sink sink);

/* The same, scaled to 16 bits. It declines all but mono of up to 16 bits. */
int avfeed_flac_decode(const avfeed_source *source, const avfeed_flac *flac, uint64_t start, size_t count,
                       int16_t *out);

#endif
