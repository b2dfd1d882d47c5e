/* Building needs no headers of FFmpeg's or libopus's: the few declarations are here. Of FFmpeg's structures, only
   leading fields are used, which are the same in each version that _media/audio/native_codecs.py lists. A codec
   context is reached through its options alone. */
#include "packet_decoder.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

enum { MAX_PLANES = 8, MAX_FLOATS = 16384, MAX_PACKET = 1 << 20, INPUT_PADDING = 64, PLANAR_FLOAT = 8, SKIP_SAMPLES = 9 };
enum { OPUS_SET_GAIN = 4034, OPUS_SET_PHASE_INVERSION_DISABLED = 4046 };

typedef struct {
    void *buffer;
    int64_t pts, dts;
    uint8_t *data;
    int size;
} AVPacket;

typedef struct {
    uint8_t *data[MAX_PLANES];
    int linesize[MAX_PLANES];
    uint8_t **extended_data;
    int width, height, nb_samples, format;
} AVFrame;

typedef struct {
    int codec_type, codec_id;
    uint32_t codec_tag;
    uint8_t *extradata;
    int extradata_size;
} AVCodecParameters;

typedef struct {
    const char *name, *help;
    int offset;
} AVOption;

typedef struct {
    int order, nb_channels;
} AVChannelLayout;

#define FFMPEG_FUNCTIONS(X)                                                          \
    X(const void *, avcodec_find_decoder_by_name, (const char *))                    \
    X(const void *, avcodec_get_class, (void))                                       \
    X(void *, avcodec_alloc_context3, (const void *))                                \
    X(int, avcodec_open2, (void *, const void *, void *))                            \
    X(void, avcodec_free_context, (void **))                                         \
    X(int, avcodec_send_packet, (void *, const AVPacket *))                          \
    X(int, avcodec_receive_frame, (void *, AVFrame *))                               \
    X(AVCodecParameters *, avcodec_parameters_alloc, (void))                         \
    X(int, avcodec_parameters_from_context, (AVCodecParameters *, const void *))     \
    X(int, avcodec_parameters_to_context, (void *, const AVCodecParameters *))       \
    X(void, avcodec_parameters_free, (AVCodecParameters **))                         \
    X(void *, av_packet_alloc, (void))                                               \
    X(int, av_new_packet, (AVPacket *, int))                                         \
    X(void, av_packet_unref, (AVPacket *))                                           \
    X(void, av_packet_free, (void **))                                               \
    X(void *, av_frame_alloc, (void))                                                \
    X(void, av_frame_free, (void **))                                                \
    X(void *, av_frame_get_side_data, (const AVFrame *, int))                        \
    X(void *, av_mallocz, (size_t))                                                  \
    X(const AVOption *, av_opt_find, (void *, const char *, const char *, int, int)) \
    X(int, av_opt_set, (void *, const char *, const char *, int))                    \
    X(int, av_opt_set_int, (void *, const char *, int64_t, int))

#define OPUS_FUNCTIONS(X)                                                            \
    X(void *, opus_decoder_create, (int32_t, int, int *))                            \
    X(int, opus_decoder_ctl, (void *, int, ...))                                     \
    X(int, opus_decode_float, (void *, const uint8_t *, int32_t, float *, int, int)) \
    X(void, opus_decoder_destroy, (void *))

#define DECLARE(result, name, arguments) static result(*name) arguments;
FFMPEG_FUNCTIONS(DECLARE)
OPUS_FUNCTIONS(DECLARE)

static const void *codecs[AVFEED_CODECS];
static int rate_offset, layout_offset; /* in a codec context; asking by name would take as long as a tenth of a packet */
static unsigned bound;

static int find_offsets(void) {
    const void *class = avcodec_get_class(); /* Options are found through an object's first field, which is its class. */
    const AVOption *rate = av_opt_find(&class, "ar", NULL, 0, 0), *layout = av_opt_find(&class, "ch_layout", NULL, 0, 0);
    if (!rate || !layout) return 0;
    rate_offset = rate->offset;
    layout_offset = layout->offset;
    return 1;
}

unsigned avfeed_bind_decoders(const char *library) {
    if (bound) return bound;
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) return 0;
#define FOUND(result, name, arguments) (name = (result(*) arguments)dlsym(handle, #name)) &&
    if (FFMPEG_FUNCTIONS(FOUND) find_offsets()) {
        if ((codecs[AVFEED_MP3] = avcodec_find_decoder_by_name("mp3float"))) bound |= 1 << AVFEED_MP3;
        if ((codecs[AVFEED_AAC] = avcodec_find_decoder_by_name("aac"))) bound |= 1 << AVFEED_AAC;
        if (OPUS_FUNCTIONS(FOUND) avcodec_find_decoder_by_name("libopus")) bound |= 1 << AVFEED_OPUS;
    }
    return bound;
}

/* FFmpeg's wrapper of libopus would only add copies, and cannot choose the rate. */
static int open_opus(avfeed_decoder *decoder, const avfeed_audio_format *format) {
    const uint8_t *head = format->extradata;
    int has_one_stream = format->extradata_size == AVFEED_OPUS_HEAD_SIZE && head[9] == format->channels && !head[18];
    if (!has_one_stream || format->sample_rate != AVFEED_OPUS_RATE) return 0;
    int error;
    int32_t gain = (int16_t)(head[16] | head[17] << 8);
    decoder->opus = opus_decoder_create(decoder->sample_rate, decoder->channels, &error);
    decoder->stride = 1;
    decoder->step = decoder->channels;
    return decoder->opus && !opus_decoder_ctl(decoder->opus, OPUS_SET_GAIN, gain) &&
           !opus_decoder_ctl(decoder->opus, OPUS_SET_PHASE_INVERSION_DISABLED, (int32_t)0);
}

static int set_extradata(void *context, const avfeed_audio_format *format) {
    AVCodecParameters *parameters = avcodec_parameters_alloc();
    int ok = parameters && avcodec_parameters_from_context(parameters, context) >= 0 &&
             (parameters->extradata = av_mallocz(format->extradata_size + INPUT_PADDING));
    if (ok) {
        memcpy(parameters->extradata, format->extradata, format->extradata_size);
        parameters->extradata_size = (int)format->extradata_size;
        ok = avcodec_parameters_to_context(context, parameters) >= 0;
    }
    avcodec_parameters_free(&parameters);
    return ok;
}

static int open_ffmpeg(avfeed_decoder *decoder, const avfeed_audio_format *format) {
    void *context = decoder->context = avcodec_alloc_context3(codecs[format->codec]);
    decoder->packet = av_packet_alloc();
    decoder->frame = av_frame_alloc();
    decoder->step = 1;
    if (!context || !decoder->packet || !decoder->frame) return 0;
    if (format->extradata_size && !set_extradata(context, format)) return 0;
    return av_opt_set(context, "flags2", "+skip_manual", 0) >= 0 && av_opt_set(context, "ch_layout", format->layout, 0) >= 0 &&
           av_opt_set_int(context, "ar", format->sample_rate, 0) >= 0 && avcodec_open2(context, codecs[format->codec], NULL) >= 0;
}

int avfeed_decoder_open(avfeed_decoder *decoder, const avfeed_audio_format *format, uint32_t rate, uint32_t channels) {
    if (!(bound >> format->codec & 1) || channels < 1 || channels > MAX_PLANES) return 0;
    decoder->sample_rate = rate;
    decoder->channels = channels;
    decoder->samples = malloc(MAX_FLOATS * sizeof(float));
    return decoder->samples && (format->codec == AVFEED_OPUS ? open_opus(decoder, format) : open_ffmpeg(decoder, format));
}

static int has_format(const avfeed_decoder *decoder, size_t count) {
    const AVFrame *frame = decoder->frame;
    const char *context = decoder->context;
    return frame->format == PLANAR_FLOAT && frame->nb_samples == (int)count && frame->data[decoder->channels - 1] &&
           *(const int *)(context + rate_offset) == (int)decoder->sample_rate &&
           ((const AVChannelLayout *)(context + layout_offset))->nb_channels == (int)decoder->channels;
}

/* One buffer serves all packets, as FFmpeg would otherwise allocate one for each. */
static int fill_packet(avfeed_decoder *decoder, const uint8_t *bytes, size_t size) {
    AVPacket *packet = decoder->packet;
    if (size > decoder->packet_capacity) {
        av_packet_unref(packet);
        decoder->packet_capacity = 0;
        if (av_new_packet(packet, (int)(2 * size)) < 0) return 0;
        decoder->packet_capacity = 2 * size;
    }
    memcpy(packet->data, bytes, size);
    memset(packet->data + size, 0, INPUT_PADDING);
    packet->size = (int)size;
    return 1;
}

static int decode_ffmpeg(avfeed_decoder *decoder, const uint8_t *bytes, size_t size, size_t count) {
    AVFrame *frame = decoder->frame;
    if (!fill_packet(decoder, bytes, size) || avcodec_send_packet(decoder->context, decoder->packet) < 0) return 0;
    if (avcodec_receive_frame(decoder->context, frame) < 0 || !has_format(decoder, count)) return 0;
    decoder->stride = count;
    decoder->reports_delay = av_frame_get_side_data(frame, SKIP_SAMPLES) != NULL;
    for (uint32_t c = 0; c < decoder->channels; c++) memcpy(decoder->samples + c * count, frame->data[c], count * sizeof(float));
    return avcodec_receive_frame(decoder->context, frame) == -EAGAIN;
}

int avfeed_decoder_decode(avfeed_decoder *decoder, const uint8_t *packet, size_t size, size_t count) {
    if (!size || size > MAX_PACKET || !count || count > MAX_FLOATS / decoder->channels) return 0;
    if (!decoder->opus) return decode_ffmpeg(decoder, packet, size, count);
    return opus_decode_float(decoder->opus, packet, (int32_t)size, decoder->samples, (int)count, 0) == (int)count;
}

void avfeed_decoder_close(avfeed_decoder *decoder) {
    if (decoder->opus) opus_decoder_destroy(decoder->opus);
    if (decoder->context) avcodec_free_context(&decoder->context);
    if (decoder->packet) av_packet_free(&decoder->packet);
    if (decoder->frame) av_frame_free(&decoder->frame);
    free(decoder->samples);
    *decoder = (avfeed_decoder){0};
}
