/* Decodes a window of indexed audio, with the bits of `PacketReader` of _media/audio/packet_reader.py. */
#ifndef AVFEED_PACKET_WINDOW_H
#define AVFEED_PACKET_WINDOW_H

#include "packet_decoder.h"
#include "wave_sink.h"

/* An indexed file. */
typedef struct {
    avfeed_audio_index index;
    avfeed_source source;
    uint64_t max_gap;       /* bytes between packets that are cheaper to read than to step over */
    avfeed_decoder decoder; /* closed, or it has decoded the first packet and no other */
} avfeed_packets;

int avfeed_decodes_at(const avfeed_audio_format *format, uint32_t rate);

/* Decodes the first packet, and returns whether it is what the index states. Decoding from the start carries on from it. */
int avfeed_packets_begin(avfeed_packets *file);

/* `start` and `count` are at `rate`. Returns 0 on any surprise, with the sink partly written. Closes the decoder. */
int avfeed_packets_decode(avfeed_packets *file, uint32_t rate, uint64_t start, size_t count, avfeed_sink sink);

#endif
