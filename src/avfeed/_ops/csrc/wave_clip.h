/* One row of a batch of waveforms. `_waves/decoding.py` is the Python twin, and takes the clips that this declines. */
#ifndef AVFEED_WAVE_CLIP_H
#define AVFEED_WAVE_CLIP_H

#include <math.h>

#include "resample.h"
#include "wave_files.h"

typedef struct {
    double total, squares;
} Sums;

/* How many of `count` bytes lie before the next cache line. */
AVFEED_INLINE ptrdiff_t up_to_line(const void *at, ptrdiff_t count) {
    ptrdiff_t head = -(uintptr_t)at & 63;
    return head < count ? head : count;
}

#define LANES 4
#include "wave_rows.h"
#undef LANES
#ifdef AVFEED_X86
#define LANES 8
#include "wave_rows.h"
#undef LANES
#endif

static Sums sum_floats(const float *samples, ptrdiff_t count) {
    double totals[8] = {0}, squares[8] = {0};
    ptrdiff_t i = 0;
    for (; i + 8 <= count; i += 8)
        for (int j = 0; j < 8; j++) totals[j] += samples[i + j], squares[j] += (double)samples[i + j] * samples[i + j];
    Sums sums = {0, 0};
    for (; i < count; i++) sums.total += samples[i], sums.squares += (double)samples[i] * samples[i];
    for (int j = 0; j < 8; j++) sums.total += totals[j], sums.squares += squares[j];
    return sums;
}

enum { MAX_DECODED = 1 << 28 }; /* samples; Python decides about more */

typedef struct {
    int sample_rate, normalize;
    long long max_samples, min_samples;
    int channel;      /* as in avfeed_sink */
    int resample;     /* Without it, a file at another rate is declined. */
    int is_read_soon; /* Steps follow, so the rows should stay in the cache. */
    double converting, resampling; /* Seconds. */
} Batch;

typedef struct {
    float *samples; /* [channels, width] */
    int64_t channels, width;
    int16_t *pcm;   /* If it is given, 16-bit samples go here unscaled, */
    float *scaling; /* with their (shift, scale). The scale is 0 where `samples` holds the row. */
    uint8_t *padding;
} Row;

/* What to take of an item. */
typedef struct {
    int64_t skip, limit; /* The crop lies within `limit` samples of output, after `skip` of the item. */
    int channel;         /* The one that the item's row picks, or -1. */
    int64_t speed, per;  /* A fraction: the item is played so much faster. */
} Cut;

typedef struct {
    Source source;
    long long first, count;      /* The item's span in the file, at the batch's rate. */
    unsigned long long crop_key; /* Random bits that choose the crop's start. */
    double mean, variance;       /* Known for headerless samples. */
    Cut cut;
    Row row;
    int outcome;    /* Results: 0, or why it is left to Python; */
    Facts facts;    /* the file's; */
    int64_t length; /* and the samples in the row. */
} Clip;

/* Places in the file at the batch's rate, and counts of the output's samples. */
typedef struct {
    int64_t first, count; /* those that the crop may lie in, and that normalising measures */
    int64_t start, length; /* the crop */
} Stretch;

static Stretch stretch_of(const Clip *clip, int64_t total, int64_t room) {
    Cut cut = clip->cut;
    int64_t first = smaller(clip->first, total), count = smaller(clip->count, total - first);
    int64_t skip = smaller(cut.skip, count);
    first += skip, count -= skip;
    count = smaller(cut.speed == cut.per ? count : avfeed_resampled_length(count, cut.speed, cut.per), cut.limit);
    int64_t length = smaller(count, room);
    return (Stretch){first, count, first + (int64_t)((unsigned __int128)clip->crop_key * (uint64_t)(count - length + 1) >> 64), length};
}

static void readahead_crop(const Clip *clip, const Batch *batch) {
    Source source = clip->source;
    if (!source.headerless || !source.memory) return;
    Stretch stretch = stretch_of(clip, source.size / source.headerless, batch->max_samples);
    int64_t start = smaller(stretch.start * source.headerless, source.size);
    int64_t size = stretch.length * source.headerless * clip->cut.speed / clip->cut.per;
    readahead_range(source.memory + source.start + start, smaller(size, source.size - start));
}

/* The (shift, scale) that bring samples from `full_scale` to 1, or that normalise them. `sums` are those of the stretch. */
static void choose_scaling(const Clip *clip, const Batch *batch, Sums sums, int64_t count, double full_scale, float scaling[2]) {
    double mean = clip->mean, variance = clip->variance;
    if (batch->normalize && !clip->source.headerless) {
        mean = sums.total / full_scale / count;
        volatile double square = mean * mean; /* Rounded on its own, as in Python. */
        variance = fmax(sums.squares / full_scale / full_scale / count - square, 0);
    }
    scaling[0] = batch->normalize ? (float)(mean * full_scale) : 0;
    scaling[1] = (float)((batch->normalize ? 1 / sqrt(variance + 1e-5) : 1) / full_scale);
}

static int load_pcm(const Clip *clip, Batch *batch, Reader *reader, Stretch stretch) {
    int measure = batch->normalize && !clip->source.headerless;
    const Pcm *samples = measure ? read_pcm(reader, stretch.first, stretch.count) : read_pcm(reader, stretch.start, stretch.length);
    if (!samples) return FAILED;
    double started = seconds_now();
    float scaling[2];
    choose_scaling(clip, batch, measure ? WIDEST(sum_pcm)(samples, stretch.count) : (Sums){0, 0}, stretch.count, 32768, scaling);
    if (measure) samples += stretch.start - stretch.first;
    Row row = clip->row;
    if (row.pcm) {
        memcpy(row.pcm, samples, 2 * stretch.length);
        memcpy(row.scaling, scaling, sizeof scaling);
        WIDEST(fill_bytes)((uint8_t *)(row.pcm + stretch.length), 2 * (row.width - stretch.length), 0);
    } else {
        WIDEST(scale_pcm)(samples, stretch.length, scaling[0], scaling[1], row.samples);
        WIDEST(fill_bytes)((uint8_t *)(row.samples + stretch.length), 4 * (row.width - stretch.length), 0);
    }
    batch->converting += seconds_now() - started;
    return 0;
}

static int load_normalized(const Clip *clip, Batch *batch, Reader *reader, Stretch stretch, int channel) {
    if (clip->source.headerless) stretch.first = stretch.start, stretch.count = stretch.length;
    if (stretch.count > MAX_DECODED) return FAILED;
    float *samples = avfeed_reserve(&reader->decoded, stretch.count * sizeof *samples), scaling[2], *out = clip->row.samples;
    if (!samples || !read_floats(reader, batch->sample_rate, stretch.first, stretch.count, (avfeed_sink){samples, 0, channel})) return FAILED;
    double started = seconds_now();
    choose_scaling(clip, batch, clip->source.headerless ? (Sums){0, 0} : sum_floats(samples, stretch.count), stretch.count, 1, scaling);
    samples += stretch.start - stretch.first;
    for (int64_t i = 0; i < stretch.length; i++) out[i] = (samples[i] - scaling[0]) * scaling[1];
    batch->converting += seconds_now() - started;
    return 0;
}

/* Here and below, `rate` is the one that the file is decoded at. */
static int load_resampled(const Clip *clip, Batch *batch, Reader *reader, Stretch stretch, int channel, uint32_t rate) {
    const avfeed_resampler *resampler = avfeed_resampler_for(rate * clip->cut.speed, batch->sample_rate * clip->cut.per);
    if (!resampler) return OTHER_RATE;
    Row row = clip->row;
    int64_t first, stop, total = avfeed_resampled_length(reader->facts.num_samples, reader->facts.sample_rate, rate);
    int64_t origin = 0; /* At another speed, the output's samples count from the crop's own start. */
    if (clip->cut.speed != clip->cut.per) origin = avfeed_resampled_length(stretch.start, batch->sample_rate, rate), stretch.start = 0;
    avfeed_resampler_reach(resampler, stretch.start, stretch.length, &first, &stop);
    first = greater(origin + first, 0);
    int64_t count = smaller(origin + stop, total) - first;
    float *samples = count > 0 && count <= MAX_DECODED / row.channels ? avfeed_reserve(&reader->decoded, row.channels * count * sizeof *samples) : NULL;
    if (!samples || !read_floats(reader, rate, first, count, (avfeed_sink){samples, count, channel})) return FAILED;
    double started = seconds_now();
    for (int64_t c = 0; c < row.channels; c++)
        if (!avfeed_resample(resampler, samples + c * count, first - origin, count, row.samples + c * row.width, stretch.start, stretch.length,
                             &reader->resampling))
            return FAILED;
    batch->resampling += seconds_now() - started;
    return 0;
}

/* Chooses what the decoder gives. Returns 0 if the file lacks that. */
static int choose_channel(const Clip *clip, const Batch *batch, int channels, int *channel) {
    int picked = channels > 1 ? clip->cut.channel : -1, left = picked < 0 ? channels : 1;
    *channel = picked < 0 ? batch->channel : picked;
    return picked < channels && (batch->channel == AVFEED_ALL ? left == clip->row.channels : batch->channel < left);
}

static int load_floats(const Clip *clip, Batch *batch, Reader *reader, Stretch stretch, int channel, uint32_t rate) {
    Row row = clip->row;
    int outcome = 0;
    if (rate != (uint32_t)batch->sample_rate || clip->cut.speed != clip->cut.per)
        outcome = batch->resample ? load_resampled(clip, batch, reader, stretch, channel, rate) : OTHER_RATE;
    else if (batch->normalize)
        outcome = load_normalized(clip, batch, reader, stretch, channel);
    else if (!read_floats(reader, rate, stretch.start, stretch.length, (avfeed_sink){row.samples, row.width, channel}))
        outcome = FAILED;
    for (int64_t c = 0; c < row.channels; c++)
        WIDEST(fill_bytes)((uint8_t *)(row.samples + c * row.width + stretch.length), 4 * (row.width - stretch.length), 0);
    if (row.scaling) row.scaling[0] = row.scaling[1] = 0;
    return outcome;
}

/* Returns 0, or why the clip is left to Python. */
static int load_clip(Clip *clip, Batch *batch, Reader *reader) {
    Row row = clip->row;
    int64_t room = smaller(batch->max_samples, row.width);
    int outcome = open_source(reader, clip->source, batch->sample_rate, smaller(clip->count, room)), channel;
    if (outcome) return outcome;
    Facts facts = clip->facts = reader->facts;
    uint32_t rate = facts.sample_rate;
    Stretch stretch = stretch_of(clip, avfeed_resampled_length(facts.num_samples, rate, batch->sample_rate), room);
    if (stretch.length < 1 || !choose_channel(clip, batch, facts.channels, &channel)) return FAILED;
    if (batch->resample && facts.format == LOSSY && avfeed_lossy_decodes_at(&reader->lossy, batch->sample_rate))
        rate = batch->sample_rate;
    int is_plain = rate == (uint32_t)batch->sample_rate && clip->cut.speed == clip->cut.per;
    if (facts.is_pcm && is_plain && !batch->is_read_soon)
        outcome = load_pcm(clip, batch, reader, stretch);
    else
        outcome = load_floats(clip, batch, reader, stretch, channel, rate);
    if (outcome) return outcome;
    clip->length = greater(stretch.length, batch->min_samples);
    if (row.padding) {
        WIDEST(fill_bytes)(row.padding, clip->length, 0);
        WIDEST(fill_bytes)(row.padding + clip->length, row.width - clip->length, 1);
    }
    return 0;
}

#endif
