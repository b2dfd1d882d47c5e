/* Overlap-save: a block's spectrum is filtered, cut or extended to the other rate's size, and transformed back. */
#include "resample.h"

#include <stdatomic.h>

#include "span.h"

enum {
    RADIUS = 112, /* of soxr's filter, in samples at the lower rate */
    MIN_BLOCK = 1000,
    MAX_BLOCK = 1 << 15,
};

#define LANES 4
#include "resample_lanes.h"
#undef LANES
#ifdef AVFEED_X86
#define LANES 8
#include "resample_lanes.h"
#undef LANES
#endif

static avfeed_resampler *make_resampler(int64_t step_in, int64_t step_out) {
    int64_t lower = smaller(step_in, step_out), radius = (RADIUS * step_in + lower - 1) / lower;
    /* A block is 2, 3, 4, 6, 8, 12, ... steps, and the overlap is whole steps too. */
    int64_t overlap = (2 * radius + 2 + step_in - 1) / step_in, steps = 2;
    while (steps * lower < MIN_BLOCK || steps < 3 * overlap) steps += steps & (steps - 1) ? steps / 3 : steps / 2;
    int64_t size_in = steps * step_in, size_out = steps * step_out, block = steps * lower;
    if (greater(size_in, size_out) > MAX_BLOCK || !avfeed_fft_takes(size_in) || !avfeed_fft_takes(size_out)) return NULL;
    const avfeed_fft *in = avfeed_fft_plan(size_in), *out = avfeed_fft_plan(size_out);
    avfeed_resampler *resampler = in && out ? malloc(sizeof *resampler + block * sizeof(float)) : NULL;
    if (!resampler) return NULL;
    int64_t hop = steps - overlap;
    *resampler = (avfeed_resampler){step_in, step_out, hop * step_in, hop * step_out, radius, in, out, (int)(block + 1) / 2};
    if (avfeed_measure_gains(size_in, size_out, resampler->gains, resampler->num_gains)) return resampler;
    return free(resampler), NULL;
}

const avfeed_resampler *avfeed_resampler_for(int64_t from_rate, int64_t to_rate) {
    static avfeed_resampler *_Atomic plans; /* as in fft.c */
    int64_t divisor = from_rate;
    for (int64_t rest = to_rate, next; rest; divisor = rest, rest = next) next = divisor % rest;
    int64_t step_in = from_rate / divisor, step_out = to_rate / divisor;
    for (const avfeed_resampler *plan = plans; plan; plan = plan->next)
        if (plan->step_in == step_in && plan->step_out == step_out) return plan;
    avfeed_resampler *plan = greater(step_in, step_out) <= MAX_BLOCK ? make_resampler(step_in, step_out) : NULL;
    while (plan && !atomic_compare_exchange_weak(&plans, &plan->next, plan)) continue;
    return plan;
}

void avfeed_resampler_reach(const avfeed_resampler *resampler, int64_t start, int64_t count, int64_t *first, int64_t *stop) {
    *first = start * resampler->step_in / resampler->step_out - resampler->radius_in;
    *stop = (start + count) * resampler->step_in / resampler->step_out + resampler->radius_in + 1;
}

int avfeed_resample(const avfeed_resampler *resampler, const float *samples, int64_t first, int64_t size, float *out,
                    int64_t start, int64_t count, avfeed_scratch *scratch) {
    /* Samples out of reach would only change the rounding, and the result should not depend on how many were given. */
    int64_t from, stop;
    avfeed_resampler_reach(resampler, start, count, &from, &stop);
    size = smaller(size, stop - first);
    return WIDEST(resample)(resampler, samples, first, size, out, start, count, scratch);
}
