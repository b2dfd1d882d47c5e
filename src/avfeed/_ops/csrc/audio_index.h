/* Where each packet of compressed audio lies and which samples it holds: `AudioIndex` of _media/audio/index.py, in C.

   The parsers below give the index that Python would, for flawless files of the usual layouts. They return 0 for all
   others, and leave it to Python to repair them or to say what is wrong. */
#ifndef AVFEED_AUDIO_INDEX_H
#define AVFEED_AUDIO_INDEX_H

#include "source.h"

enum { AVFEED_MP3, AVFEED_OPUS, AVFEED_AAC, AVFEED_CODECS };
enum { AVFEED_OFFSET, AVFEED_SIZE, AVFEED_POSITION, AVFEED_COUNT, AVFEED_REACH, AVFEED_COLUMNS };
enum { AVFEED_OPUS_RATE = 48000, AVFEED_OPUS_HEAD_SIZE = 19, AVFEED_MAX_OPUS_SAMPLES = 5760, AVFEED_AAC_SAMPLES = 1024 };

typedef struct {
    int codec;
    uint32_t sample_rate, channels;
    const char *layout; /* FFmpeg's name */
    uint8_t extradata[64];
    size_t extradata_size;
} avfeed_audio_format;

typedef struct {
    avfeed_audio_format format;
    int64_t start; /* the container's time at sample 0, in samples */
    int64_t num_samples, preroll;
    int64_t *table; /* [AVFEED_COLUMNS][capacity] */
    size_t packets, capacity;
    uint8_t *spill;
    size_t spill_size;
} avfeed_audio_index;

AVFEED_INLINE int64_t *index_column(const avfeed_audio_index *index, int column) {
    return index->table + (size_t)column * index->capacity;
}

/* Each fills a zeroed index, which must be freed whatever it returns. */

/* The frames are `file[start:end]`. */
int avfeed_index_mp3(const uint8_t *file, size_t start, size_t end, avfeed_audio_index *index);
int avfeed_index_adts(const uint8_t *file, size_t start, size_t end, avfeed_audio_index *index);
int avfeed_index_ogg_opus(const uint8_t *file, size_t size, avfeed_audio_index *index);
/* FFmpeg drops the padding of the last frame from libavformat 63 on. */
int avfeed_index_m4a(const avfeed_source *source, int drops_padding, avfeed_audio_index *index);

/* What the parsers share. */

void avfeed_index_set_format(avfeed_audio_index *index, int codec, uint32_t sample_rate, uint32_t channels);
/* Adds a packet that follows the last without a gap. */
int avfeed_index_append(avfeed_audio_index *index, int64_t offset, int64_t size, int64_t count);
/* Drops samples from both ends. Returns 0 if none are left. */
int avfeed_index_trim(avfeed_audio_index *index, int64_t priming, int64_t padding);
void avfeed_index_free(avfeed_audio_index *index);
/* From the 4 bits by which ADTS and MP4 state it. 0 if they are not valid. */
uint32_t avfeed_aac_rate(unsigned code);

#endif
