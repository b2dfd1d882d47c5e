/* Finds the samples of a WAV or RF64 file. The Python twin is `data_chunk`, `data_size` and `wav` in `_media/audio`. */
#ifndef AVFEED_WAV_H
#define AVFEED_WAV_H

#include "source.h"
#include "wave_sink.h"

enum { AVFEED_WAV_INTEGER = 1, AVFEED_WAV_FLOAT = 3 };

typedef struct {
    uint32_t sample_rate, channels;
    uint32_t encoding;    /* AVFEED_WAV_INTEGER (unsigned at 8 bits, else signed) or AVFEED_WAV_FLOAT */
    uint32_t bits;        /* stored per sample, little-endian, channels interleaved: 8, 16, 24, 32 or 64 */
    uint64_t data_offset; /* of the first sample */
    uint64_t num_samples; /* per channel; all of them lie within the file */
    int flawed;           /* whether a size or the byte rate in the header is wrong */
} avfeed_wav;

/* Returns 1 for a whole file of plain samples, and 0 for all else: another format, compressed, damaged or cut
   off, or with a rare flaw. */
int avfeed_wav_parse(const avfeed_source *source, avfeed_wav *wav);

/* Converts samples [start, start + count). Returns 0 if a read fails, or if a sample of any channel, or their mean
   where that is wanted, is NaN or infinite as a float. The output is then undefined. */
int avfeed_wav_decode_floats(const avfeed_source *source, const avfeed_wav *wav, uint64_t start, size_t count,
                             avfeed_sink sink);

#endif
