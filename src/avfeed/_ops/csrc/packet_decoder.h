/* Decodes packets of MP3, AAC and Opus with the libavcodec and libopus that PyAV has loaded. */
#ifndef AVFEED_PACKET_DECODER_H
#define AVFEED_PACKET_DECODER_H

#include "audio_index.h"

/* For one thread at a time. A zeroed one is closed. */
typedef struct {
    uint32_t sample_rate, channels;
    /* Of the latest packet: sample i of channel c is `samples[c * stride + i * step]`. */
    float *samples;
    size_t stride, step;
    int reports_delay; /* whether that packet asks to drop samples from the start, as FAAC's first does */
    void *opus, *context, *packet, *frame;
    size_t packet_capacity;
} avfeed_decoder;

/* Looks the functions up among the dependencies of a library that is loaded. Returns bit `1 << codec` for each codec
   that has them all. The caller vouches for FFmpeg's version. No decoder may be in use meanwhile. */
unsigned avfeed_bind_decoders(const char *library);

/* Sets a zeroed decoder up as `open_decoder` of _media/audio/decoders.py does. Only Opus can give another rate, or
   fewer channels, than its format's. Closing must follow, whatever it returns. */
int avfeed_decoder_open(avfeed_decoder *decoder, const avfeed_audio_format *format, uint32_t rate, uint32_t channels);
/* Returns 0 unless the packet gives exactly `count` samples, at the decoder's rate and in its channels. */
int avfeed_decoder_decode(avfeed_decoder *decoder, const uint8_t *packet, size_t size, size_t count);
void avfeed_decoder_close(avfeed_decoder *decoder);

#endif
