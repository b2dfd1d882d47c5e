/* Decodes many FLAC frames at once, one in each lane of two vectors: Rice codes and predictor alike.
 *
 * Within a frame every code and every sample waits for the one before it, but frames are independent. The file that
 * includes this gives the instruction set: WIDTH (lanes per vector), TARGET, the types `words` (unsigned) and `ints`,
 * the primitives, and DECODE_FRAMES, the name to define.
 */
#include "flac_frame.h"

enum {
    GROUPS = 2,
    LANES = GROUPS * WIDTH,
    STEP = 4,           /* samples decoded from one load of 96 bits */
    STEP_BITS = 96 - 7, /* what is left of those after aligning to a bit */
    STORE = 8,          /* samples in one store to the output */
    TILE = 128,         /* samples between copies to the output */
    MAX_PARAMETER = 20,
    NEVER = INT32_MAX,
};

/* A value for each lane. */
typedef union {
    words group[GROUPS];
    uint32_t lane[LANES];
} row;

typedef struct {
    row position, limit;
    row moving;    /* all ones, or 0 for an idle lane, which reads zeros for ever from the slack */
    row event;     /* the sample at which the lane needs the scalar code */
    row parameter; /* k: a code is some zeros, a one, and k more bits */
    row guard, bias, excess; /* constants that follow from k; see read_codes */
    row shift, scale;
    row half, range;             /* every sample plus half its range, ORed together: a higher bit shows an overflow */
    row weights[MAX_ORDER / 2];  /* in pairs */
    row pairs[MAX_ORDER + TILE]; /* a sample in the low half, the one before it in the high half */
    row residuals[TILE];
    frame *frames[LANES];
    const uint8_t *data;
    uint32_t slack;
} lanes;

/* Hands a frame's reading position to its lane, with sample `t` next. */
TARGET AVFEED_INLINE void resume(lanes *s, int i, uint32_t t) {
    frame *f = s->frames[i];
    if (t == f->partition_end) open_partition(f);
    int plain = f->escaped || f->parameter > MAX_PARAMETER;
    uint32_t k = plain ? 0 : f->parameter, guard = k < 8 ? 8 : k + 1;
    s->position.lane[i] = f->position;
    s->event.lane[i] = plain ? t : f->partition_end;
    s->parameter.lane[i] = k;
    s->guard.lane[i] = guard;
    s->bias.lane[i] = 159 - guard + k;
    s->excess.lane[i] = k + 2;
}

TARGET AVFEED_INLINE void idle(lanes *s, int i) {
    s->position.lane[i] = s->limit.lane[i] = s->slack;
    s->moving.lane[i] = s->parameter.lane[i] = 0;
    s->event.lane[i] = NEVER;
    s->guard.lane[i] = 8;
    s->bias.lane[i] = 159 - 8;
    s->excess.lane[i] = 2;
    for (int j = 0; j < MAX_ORDER / 2; j++) s->weights[j].lane[i] = 0;
}

/* Reads a step's residuals again, with the scalar code, for each lane in `which`. */
TARGET static __attribute__((noinline)) void redo(lanes *s, uint32_t which, uint32_t t, row *residuals) {
    for (; which; which &= which - 1) {
        int i = __builtin_ctz(which);
        frame *f = s->frames[i];
        f->position = s->position.lane[i];
        for (uint32_t j = 0; j < STEP; j++) residuals[j].lane[i] = (uint32_t)take_residual(f, t + j);
        if (t + STEP < f->count) resume(s, i, t + STEP);
        else s->position.lane[i] = f->position;
    }
}

/* Opens the partitions that begin at sample `t`. Returns the lanes in `which` whose step is irregular all the same. */
TARGET static __attribute__((noinline)) uint32_t next_partitions(lanes *s, uint32_t which, uint32_t t) {
    uint32_t irregular = 0;
    for (; which; which &= which - 1) {
        int i = __builtin_ctz(which);
        s->frames[i]->position = s->position.lane[i];
        resume(s, i, t);
        irregular |= (uint32_t)(s->event.lane[i] < t + STEP) << i;
    }
    return irregular;
}

/* The lanes whose event comes before the end of the step at sample `t`. */
TARGET AVFEED_INLINE uint32_t due(const lanes *s, int groups, uint32_t t) {
    uint32_t which = 0;
    for (int g = 0; g < groups; g++) which |= signs(s->event.group[g] - (t + STEP)) << g * WIDTH;
    return which;
}

/* Turns a residual into the sample at `pairs`.
 * A sum that passes 32 bits changes the sample by 2^17 or more, so `range` notices and libsndfile takes over. */
TARGET AVFEED_INLINE void predict(lanes *s, int g, int taps, const row *residual, row *pairs) {
    words sum = {0};
    for (int tap = taps - 1; tap >= 0; tap--)
        sum += multiply_pairs(pairs[-1 - 2 * tap].group[g], s->weights[tap].group[g]);
    words sample = right_signed(sum, s->shift.group[g]) + residual->group[g];
    s->range.group[g] |= sample + s->half.group[g];
    pairs->group[g] = join_halves(pairs[-1].group[g] << 16, sample);
}

/* Decodes STEP Rice codes in each lane, to place `at` of the tile. Returns the lanes for which that did not work, and
 * leaves those unmoved. Each code waits long for the one before it, so with `taps` the step before is predicted in
 * between. */
TARGET AVFEED_INLINE uint32_t read_codes(lanes *s, int groups, int taps, uint32_t irregular, uint32_t t, uint32_t at) {
    row *residuals = s->residuals + at, *pairs = s->pairs + MAX_ORDER + at;
    words a[GROUPS], b[GROUPS], c[GROUPS], used[GROUPS];
    for (int g = 0; g < groups; g++) {
        load_words(s->data, s->position.lane + g * WIDTH, &a[g], &b[g], &c[g]);
        words skip = s->position.group[g] & 7, rest = 32 - skip;
        a[g] = left(a[g], skip) | right_up_to_32(b[g], rest);
        b[g] = left(b[g], skip) | right_up_to_32(c[g], rest);
        c[g] = left(c[g], skip);
        used[g] = (words){0};
    }
#pragma GCC unroll 4
    for (int j = 0; j < STEP; j++)
        for (int g = 0; g < groups; g++) {
            /* A float's exponent counts the leading zeros. The guard keeps the conversion exact and a code within 31
             * bits: a longer one converts to 0.0, whose length is far more than STEP_BITS. */
            words exponent = (words)__builtin_convertvector((ints)right(a[g], s->guard.group[g]), floats) >> 23;
            words length = s->bias.group[g] - exponent, rest = 32 - length;
            words folded = right(a[g], rest) + left(length - s->excess.group[g], s->parameter.group[g]);
            residuals[j].group[g] = folded >> 1 ^ -(folded & 1);
            a[g] = left(a[g], length) | right(b[g], rest);
            b[g] = left(b[g], length) | right(c[g], rest);
            c[g] = left(c[g], length);
            used[g] += length;
            if (taps) predict(s, g, taps, residuals + j - STEP, pairs + j - STEP);
        }
    words moved[GROUPS], wrong[GROUPS], any = {0};
    for (int g = 0; g < groups; g++) {
        moved[g] = s->position.group[g] + (used[g] & s->moving.group[g]);
        any |= wrong[g] = (STEP_BITS - used[g]) | (s->limit.group[g] - moved[g]);
    }
    if (__builtin_expect(!(signs(any) | irregular), 1)) {
        for (int g = 0; g < groups; g++) s->position.group[g] = moved[g];
        return 0;
    }
    uint32_t which = 0;
    for (int g = 0; g < groups; g++) {
        words stay = (words)((ints)(wrong[g] | (s->event.group[g] - (t + STEP))) >> 31);
        s->position.group[g] = (s->position.group[g] & stay) | (moved[g] & ~stay);
        which |= signs(stay) << g * WIDTH;
    }
    return which;
}

/* Copies samples [t, t + count) of every lane from the tile to its frame. */
TARGET AVFEED_INLINE void flush(lanes *s, int groups, uint32_t t, uint32_t count) {
    const row *tile = s->pairs + MAX_ORDER;
    for (int g = 0; g < groups; g++) {
        int16_t spare[TILE], *out[WIDTH];
        for (int j = 0, i = g * WIDTH; j < WIDTH; j++, i++)
            out[j] = s->moving.lane[i] ? s->frames[i]->out + t : spare;
        for (uint32_t at = 0; at < count; at += STORE) {
            words samples[4];
            for (int j = 0; j < 4; j++) {
                words pair = tile[at + 2 * j + 1].group[g];
                samples[j] = join_halves(left(pair << 16, s->scale.group[g]), left(pair >> 16, s->scale.group[g]));
            }
            store_pairs(samples, out, at);
        }
    }
}

TARGET AVFEED_INLINE void step(lanes *s, int groups, int taps, uint32_t t, uint32_t at) {
    uint32_t irregular = due(s, groups, t);
    if (__builtin_expect(irregular, 0)) irregular = next_partitions(s, irregular, t);
    uint32_t failed = read_codes(s, groups, taps, irregular, t, at);
    if (__builtin_expect(failed, 0)) redo(s, failed, t, s->residuals + at);
}

/* Decodes samples [from, to), a multiple of STORE, of every lane that is moving. */
TARGET AVFEED_INLINE void run(lanes *s, int groups, int taps, uint32_t from, uint32_t to) {
    row *tile = s->pairs + MAX_ORDER;
    for (uint32_t t = from, count; t < to; t += count) {
        count = to - t < TILE ? to - t : TILE;
        step(s, groups, 0, t, 0);
        for (uint32_t at = STEP; at < count; at += STEP) step(s, groups, taps, t + at, at);
        for (uint32_t at = count - STEP; at < count; at++)
            for (int g = 0; g < groups; g++) predict(s, g, taps, s->residuals + at, tile + at);
        flush(s, groups, t, count);
        memmove(tile - 2 * taps, tile + count - 2 * taps, 2 * taps * sizeof(row));
    }
}

/* Decodes up to LANES frames whose subframes are open and hold more than MAX_ORDER samples. */
TARGET static void decode_lanes(frame **frames, int used, uint32_t slack) {
    lanes s = {.data = frames[0]->data, .slack = slack};
    uint32_t order = 0;
    for (int i = 0; i < used; i++)
        if (frames[i]->order > order) order = frames[i]->order;
    uint32_t taps = order <= 8 ? 4 : order <= 12 ? 6 : MAX_ORDER / 2, from = (2 * taps + STORE - 1) / STORE * STORE;
    for (int i = 0; i < LANES; i++) idle(&s, i);
    for (int i = 0; i < used; i++) {
        frame *f = s.frames[i] = frames[i];
        predict_plainly(f, f->order, from);
        for (uint32_t t = 1; t < from; t++)
            s.pairs[MAX_ORDER - from + t].lane[i] =
                (uint16_t)(f->out[t] >> f->scale) | (uint32_t)(f->out[t - 1] >> f->scale) << 16;
        for (uint32_t j = 0; j < taps; j++)
            s.weights[j].lane[i] = (uint16_t)f->weights[2 * j] | (uint32_t)f->weights[2 * j + 1] << 16;
        s.limit.lane[i] = f->limit;
        s.moving.lane[i] = ~0u;
        s.shift.lane[i] = f->shift;
        s.scale.lane[i] = f->scale;
        s.half.lane[i] = 1u << (f->bits - 1);
        resume(&s, i, from);
    }

    /* Only the stream's last frame is shorter than the others. */
    while (used) {
        uint32_t to = frames[used - 1]->count / STORE * STORE;
        /* Constant bounds let the compiler unroll each variant. */
        if (taps > 6) run(&s, GROUPS, MAX_ORDER / 2, from, to);
        else if (used <= WIDTH) taps == 4 ? run(&s, 1, 4, from, to) : run(&s, 1, 6, from, to);
        else taps == 4 ? run(&s, GROUPS, 4, from, to) : run(&s, GROUPS, 6, from, to);
        for (from = to; used && frames[used - 1]->count < to + STORE; idle(&s, used)) {
            frame *f = frames[--used];
            f->position = s.position.lane[used];
            if (s.range.lane[used] >> f->bits) f->failed = 1;
            predict_plainly(f, to, f->count);
        }
    }
}

TARGET int DECODE_FRAMES(frame *frames, int count, uint32_t slack) {
    frame *waiting[LANES];
    for (int i = 0, used = 0; i < count; i++) {
        frame *f = &frames[i];
        if (open_subframe(f)) {
            if (f->count > MAX_ORDER) waiting[used++] = f;
            else predict_plainly(f, f->order, f->count);
        }
        if (used == LANES || (used && i == count - 1)) decode_lanes(waiting, used, slack), used = 0;
    }
    for (int i = 0; i < count; i++)
        if (!close_frame(&frames[i])) return 0;
    return 1;
}
