/* Opens and decodes flawless files of MP3, Opus in Ogg, and AAC-LC in MP4 or ADTS. Nothing here needs the GIL, and each
   thread may have files of its own open. A result of 0 leaves the file to Python, which reads it or reports what is
   wrong with it. */
#ifndef AVFEED_LOSSY_H
#define AVFEED_LOSSY_H

#include "packet_window.h"

typedef struct {
    uint32_t sample_rate, channels;
    uint64_t num_samples;
    const char *codec; /* FFmpeg's name */
    /* The rest is private. */
    avfeed_packets packets;
    uint8_t *bytes;
} avfeed_lossy;

/* Which files may be opened. */
typedef struct {
    unsigned codecs;   /* bit `1 << codec` for each */
    int drops_padding; /* as in avfeed_index_m4a() */
} avfeed_lossy_support;

extern const char *const avfeed_codec_names[AVFEED_CODECS];

/* Until this is called, avfeed_lossy_open() opens nothing. */
void avfeed_lossy_enable(avfeed_lossy_support support);

/* Overwrites `file`. The source's head and context must stay valid until it is closed. All of a file is read into
   memory, except of an MP4. */
int avfeed_lossy_open(const avfeed_source *source, avfeed_lossy *file);
/* The same whatever is enabled, for the test that decides on that. */
int avfeed_lossy_open_with(const avfeed_source *source, avfeed_lossy_support support, avfeed_lossy *file);

/* Whether the codec can decode straight at a rate: the file's own, and for Opus also 8, 12, 16 and 24 kHz. */
int avfeed_lossy_decodes_at(const avfeed_lossy *file, uint32_t rate);

/* Samples are counted at `rate`, at which there are `resampled_length(num_samples, sample_rate, rate)`. It may be called
   again. After a result of 0 the sink may be partly written. */
int avfeed_lossy_decode(avfeed_lossy *file, uint32_t rate, uint64_t start, size_t count, avfeed_sink sink);

/* Also safe after a failed open, and on a zeroed struct. */
void avfeed_lossy_close(avfeed_lossy *file);

#endif
