#include "packet_window.h"

#include <stdlib.h>

#include "sink_writing.h"

enum { BATCH = 512 }; /* packets in memory at a time */
#define MAX_POSITION ((int64_t)1 << 56)

/* The bytes of a run of packets. */
typedef struct {
    uint8_t *bytes;
    uint64_t begin, end;
    size_t capacity;
} Run;

/* The samples that are still to be written. */
typedef struct {
    int64_t next, stop;
    avfeed_sink sink;
} Window;

int avfeed_decodes_at(const avfeed_audio_format *format, uint32_t rate) {
    if (rate == format->sample_rate) return 1;
    int is_opus = format->codec == AVFEED_OPUS && format->sample_rate == AVFEED_OPUS_RATE;
    return is_opus && (rate == 8000 || rate == 12000 || rate == 16000 || rate == 24000);
}

/* A position at a rate that is `ratio` times lower. Halves round up, as in `resampled_length`, so the packets cover
   that length whatever the priming. */
static int64_t reduced(int64_t position, int64_t ratio) {
    int64_t shifted = position + ratio / 2;
    return shifted / ratio - (shifted % ratio < 0);
}

/* The first packet that reaches beyond a sample, or the number of packets. */
static size_t packet_beyond(const avfeed_audio_index *index, int64_t sample, int64_t ratio) {
    size_t low = 0, high = index->packets;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (reduced(index_column(index, AVFEED_REACH)[middle], ratio) > sample) high = middle;
        else low = middle + 1;
    }
    return low;
}

/* The bytes of packet `i`, or NULL. One read brings those up to packet `stop` that lie close to it. */
static const uint8_t *fetch(const avfeed_packets *file, Run *run, size_t i, size_t stop) {
    const int64_t *offsets = index_column(&file->index, AVFEED_OFFSET), *sizes = index_column(&file->index, AVFEED_SIZE);
    if (sizes[i] <= 0) return NULL;
    uint64_t begin = offsets[i] < 0 ? ~offsets[i] : offsets[i], end = begin + sizes[i];
    if (offsets[i] < 0) return end <= file->index.spill_size ? file->index.spill + begin : NULL;
    if (end <= file->source.head_size) return file->source.head + begin;
    if (begin >= run->begin && end <= run->end) return run->bytes + (begin - run->begin);
    for (size_t j = i + 1; j < stop; j++) {
        if (offsets[j] < 0) continue;
        if ((uint64_t)offsets[j] - end > file->max_gap || sizes[j] < 0 || end > file->source.size) break;
        end = (uint64_t)offsets[j] + sizes[j];
    }
    if (end > file->source.size) return NULL;
    if (end - begin > run->capacity) {
        free(run->bytes);
        run->capacity = end - begin;
        run->bytes = malloc(run->capacity);
    }
    run->begin = begin;
    run->end = end;
    return run->bytes && avfeed_source_read(&file->source, begin, run->bytes, end - begin) ? run->bytes : NULL;
}

static int decode_packet(avfeed_packets *file, Run *run, size_t i, size_t stop, int64_t ratio) {
    const uint8_t *packet = fetch(file, run, i, stop);
    int64_t size = index_column(&file->index, AVFEED_SIZE)[i], count = index_column(&file->index, AVFEED_COUNT)[i];
    return packet && count % ratio == 0 && avfeed_decoder_decode(&file->decoder, packet, size, count / ratio);
}

AVFEED_INLINE uint32_t count_rows(avfeed_sink sink, const avfeed_decoder *decoder) {
    return sink.channel == AVFEED_ALL ? decoder->channels : 1;
}

static void write_silence(Window *window, const avfeed_decoder *decoder, size_t count) {
    for (uint32_t row = 0; row < count_rows(window->sink, decoder); row++)
        memset(window->sink.samples + row * window->sink.stride, 0, count * sizeof(float));
    window->sink = sink_after(window->sink, count);
    window->next += count;
}

/* Returns whether all that it has written is finite. */
AVFEED_INLINE int write_samples(avfeed_sink sink, const avfeed_decoder *decoder, const float *from, size_t count) {
    /* Only a constant step is vectorised well. */
    if (decoder->channels == 1) memcpy(sink.samples, from, count * sizeof(float));
    else if (decoder->step == 1) sink_write(sink, from, decoder->channels, decoder->stride, 1, count);
    else sink_write(sink, from, 2, 1, 2, count);
    int has_other = 0;
    for (uint32_t row = 0; row < count_rows(sink, decoder); row++) {
        const float *written = sink.samples + row * sink.stride;
        for (size_t i = 0; i < count; i++) has_other |= -(written[i] - written[i] != 0);
    }
    return !has_other;
}

#ifdef AVFEED_X86
AVFEED_AVX2 static int write_samples_avx2(avfeed_sink sink, const avfeed_decoder *decoder, const float *from, size_t count) {
    return write_samples(sink, decoder, from, count);
}
#endif

/* Puts the latest packet's samples in their place. A gap is silent, and where packets overlap the earlier wins. */
static int place(Window *window, const avfeed_decoder *decoder, int64_t position, int64_t count) {
    int64_t begin = position < window->stop ? position : window->stop;
    int64_t end = position + count < window->stop ? position + count : window->stop;
    if (begin > window->next) write_silence(window, decoder, begin - window->next);
    if (end <= window->next) return 1;
    const float *from = decoder->samples + (window->next - position) * decoder->step;
    size_t size = end - window->next;
    avfeed_sink sink = window->sink;
    window->sink = sink_after(sink, size);
    window->next = end;
#ifdef AVFEED_X86
    if (avfeed_avx2) return write_samples_avx2(sink, decoder, from, size);
#endif
    return write_samples(sink, decoder, from, size);
}

int avfeed_packets_begin(avfeed_packets *file) {
    const avfeed_audio_format *format = &file->index.format;
    Run run = {0};
    int ok = avfeed_decoder_open(&file->decoder, format, format->sample_rate, format->channels) &&
             decode_packet(file, &run, 0, 1, 1) && !file->decoder.reports_delay;
    free(run.bytes);
    return ok;
}

static int decode_window(avfeed_packets *file, Run *run, uint32_t rate, Window window) {
    const avfeed_audio_index *index = &file->index;
    int64_t ratio = index->format.sample_rate / rate;
    size_t first = packet_beyond(index, window.next, ratio), last = packet_beyond(index, window.stop - 1, ratio) + 1;
    if (last > index->packets || index->preroll < 0) return 0;
    size_t lead = first > (uint64_t)index->preroll ? first - index->preroll : 0;
    /* Opus can mix before it synthesises, which is less work but rounds differently. */
    uint32_t channels = ratio > 1 && window.sink.channel == AVFEED_MEAN ? 1 : index->format.channels;
    int has_begun = lead == 0 && file->decoder.sample_rate == rate && file->decoder.channels == channels;
    if (!has_begun) {
        /* A decoder is never used again: flushing it would keep the state of its noise generator. */
        avfeed_decoder_close(&file->decoder);
        if (!avfeed_decoder_open(&file->decoder, &index->format, rate, channels)) return 0;
    }
    for (size_t i = lead; i < last; i++) {
        size_t batch_stop = i < first ? first : i + BATCH - (i - first) % BATCH;
        if (!(i == 0 && has_begun) && !decode_packet(file, run, i, batch_stop < last ? batch_stop : last, ratio)) return 0;
        int64_t position = index_column(index, AVFEED_POSITION)[i], count = index_column(index, AVFEED_COUNT)[i];
        if (position < -MAX_POSITION || position > MAX_POSITION) return 0;
        if (i >= first && !place(&window, &file->decoder, reduced(position, ratio), count / ratio)) return 0;
    }
    return window.next == window.stop;
}

int avfeed_packets_decode(avfeed_packets *file, uint32_t rate, uint64_t start, size_t count, avfeed_sink sink) {
    const avfeed_audio_format *format = &file->index.format;
    Run run = {0};
    int ok = rate && avfeed_decodes_at(format, rate) && sink_fits(sink, format->channels);
    uint64_t length = ok ? reduced(file->index.num_samples, format->sample_rate / rate) : 0;
    ok = ok && start <= length && count <= length - start;
    if (ok && count) ok = decode_window(file, &run, rate, (Window){start, start + count, sink});
    free(run.bytes);
    avfeed_decoder_close(&file->decoder);
    return ok;
}
