/* Decodes many FLAC frames at once, one in each lane of two vectors: Rice codes and predictor alike.
 *
 * Within a frame every code and every sample waits for the one before it, and a subframe starts where the one before it
 * ends. But frames are independent, so the lanes go through their frames' channels together.
 *
 * The predictor multiplies 16-bit numbers. It is "narrow" where samples fit those. Otherwise it is "wide": each sample
 * is split in two parts, which are summed apart.
 *
 * The file that includes this gives the instruction set: WIDTH (lanes per vector), TARGET, the types `words` (unsigned)
 * and `ints`, the primitives, and DECODE_FRAMES and WRITE_FLOATS, the names to define.
 */
#include "flac_floats.h"
#include "flac_frame.h"

enum {
    GROUPS = 2,
    LANES = GROUPS * WIDTH,
    STEP = 4,      /* samples decoded from one load: of 96 bits, or of 128 if wide */
    STORE = 8,     /* 16-bit samples in one store to the output */
    TILE = 128,    /* samples between copies to the output */
    LOW_BITS = 12, /* of a wide sample's lower part: the most for which MAX_ORDER products fit 32 bits */
    MAX_PARAMETER = 24,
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
    row upper_shift, last_shift; /* wide: with `shift`, they join the two sums; see predict */
    row half, range;             /* every sample plus half its range, ORed together: a higher bit shows an overflow */
    row outgrown_bits;           /* the bits of `range` which show that a 17-bit lane has outgrown the narrow predictor */
    row weights[MAX_ORDER / 2];  /* in pairs */
    row pairs[MAX_ORDER + TILE]; /* a sample in the low half, the one before it in the high half */
    row residuals[TILE];         /* wide: the samples take their place */
    row upper_pairs[MAX_ORDER + TILE]; /* wide: the samples' upper parts, while `pairs` has the lower */
    int wide;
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
    s->moving.lane[i] = s->parameter.lane[i] = s->outgrown_bits.lane[i] = 0;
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

/* The predictor's sum for the sample at `pairs`. */
TARGET AVFEED_INLINE words weigh(const lanes *s, int g, int taps, const row *pairs) {
    words sum = {0};
    for (int tap = taps - 1; tap >= 0; tap--)
        sum += multiply_pairs(pairs[-1 - 2 * tap].group[g], s->weights[tap].group[g]);
    return sum;
}

/* Turns the residual at place `at` of the tile into a sample.
 * A sum that passes 32 bits changes the sample by 2^17 or more, or by 2^29 if wide, so `range` notices. */
TARGET AVFEED_INLINE void predict(lanes *s, int g, int taps, int wide, ptrdiff_t at) {
    row *pairs = s->pairs + MAX_ORDER + at, *upper_pairs = s->upper_pairs + MAX_ORDER + at;
    words prediction = right_signed(weigh(s, g, taps, pairs), s->shift.group[g]);
    if (wide) {
        /* The whole sum, upper * 2^LOW_BITS + lower, takes 44 bits. So up to LOW_BITS of the shift come first. */
        prediction += left(weigh(s, g, taps, upper_pairs), s->upper_shift.group[g]);
        prediction = right_signed(prediction, s->last_shift.group[g]);
    }
    words sample = prediction + s->residuals[at].group[g];
    s->range.group[g] |= sample + s->half.group[g];
    pairs->group[g] = join_halves(pairs[-1].group[g] << 16, wide ? sample & ((1 << LOW_BITS) - 1) : sample);
    if (wide) {
        upper_pairs->group[g] = join_halves(upper_pairs[-1].group[g] << 16, sample >> LOW_BITS);
        s->residuals[at].group[g] = sample;
    }
}

/* Whether the samples before `t` that the predictor needs fit 16 bits. */
TARGET static int history_is_narrow(const frame *f, uint32_t taps, uint32_t t) {
    uint32_t range = 0;
    for (uint32_t back = 1; back <= 2 * taps; back++) range |= (uint32_t)get(f, t - back) + (1 << 15);
    return !(range >> 16);
}

/* Sets a lane's predictor up to go on from sample `t`, narrow or wide as `s->wide` says. */
TARGET static void load_predictor(lanes *s, int i, uint32_t taps, uint32_t t) {
    const frame *f = s->frames[i];
    uint32_t mask = s->wide ? (1 << LOW_BITS) - 1 : 0xFFFF;
    for (uint32_t back = 1; back < 2 * taps; back++) {
        uint32_t sample = (uint32_t)get(f, t - back), before = (uint32_t)get(f, t - back - 1);
        s->pairs[MAX_ORDER - back].lane[i] = (sample & mask) | (before & mask) << 16;
        if (s->wide) s->upper_pairs[MAX_ORDER - back].lane[i] = (uint16_t)(sample >> LOW_BITS) | before >> LOW_BITS << 16;
    }
    for (uint32_t j = 0; j < taps; j++)
        s->weights[j].lane[i] = (uint16_t)f->weights[2 * j] | (uint32_t)f->weights[2 * j + 1] << 16;
    uint32_t shift = s->wide && f->shift > LOW_BITS ? LOW_BITS : f->shift;
    s->shift.lane[i] = shift;
    s->upper_shift.lane[i] = LOW_BITS - shift;
    s->last_shift.lane[i] = f->shift - shift;
    int may_outgrow = !s->wide && f->bits > 16;
    s->half.lane[i] = may_outgrow ? 1u << 15 : 1u << (f->bits - 1);
    s->outgrown_bits.lane[i] = may_outgrow ? 0xFFFF0000 : 0;
}

/* After a tile in which the lanes in `which` outgrew 16 bits: predicts theirs again, and makes all lanes wide. */
TARGET static __attribute__((noinline)) void widen(lanes *s, uint32_t which, uint32_t taps, uint32_t t, uint32_t count) {
    for (; which; which &= which - 1) {
        int i = __builtin_ctz(which);
        for (uint32_t at = 0; at < count; at++) predict_sample(s->frames[i], t + at, (int32_t)s->residuals[at].lane[i]);
        s->range.lane[i] = 0;
    }
    s->wide = 1;
    for (int i = 0; i < LANES; i++)
        if (s->moving.lane[i]) load_predictor(s, i, taps, t + count);
}

TARGET AVFEED_INLINE uint32_t outgrown(const lanes *s, int groups) {
    uint32_t which = 0;
    for (int g = 0; g < groups; g++)
        which |= signs((words)((s->range.group[g] & s->outgrown_bits.group[g]) != 0)) << g * WIDTH;
    return which;
}

/* Decodes STEP Rice codes in each lane, to place `at` of the tile. Returns the lanes for which that did not work, and
 * leaves those unmoved. Each code waits long for the one before it, so with `taps` the step before is predicted in
 * between. */
TARGET AVFEED_INLINE uint32_t read_codes(lanes *s, int groups, int taps, int wide, uint32_t irregular, uint32_t t,
                                         uint32_t at) {
    const uint32_t step_bits = (wide ? 128 : 96) - 7; /* what is left of a load after aligning to a bit */
    row *residuals = s->residuals + at;
    words a[GROUPS], b[GROUPS], c[GROUPS], d[GROUPS], used[GROUPS];
    for (int g = 0; g < groups; g++) {
        words loaded[4], skip = s->position.group[g] & 7, rest = 32 - skip;
        load_words(s->data, s->position.lane + g * WIDTH, loaded);
        a[g] = left(loaded[0], skip) | right_up_to_32(loaded[1], rest);
        b[g] = left(loaded[1], skip) | right_up_to_32(loaded[2], rest);
        c[g] = left(loaded[2], skip);
        d[g] = left(loaded[3], skip);
        if (wide) c[g] |= right_up_to_32(loaded[3], rest);
        used[g] = (words){0};
    }
#pragma GCC unroll 4
    for (int j = 0; j < STEP; j++)
        for (int g = 0; g < groups; g++) {
            /* A float's exponent counts the leading zeros. The guard keeps the conversion exact and a code within 31
             * bits: a longer one converts to 0.0, whose length is more than `step_bits`. */
            words exponent = (words)__builtin_convertvector((ints)right(a[g], s->guard.group[g]), floats) >> 23;
            words length = s->bias.group[g] - exponent, rest = 32 - length;
            words folded = right(a[g], rest) + left(length - s->excess.group[g], s->parameter.group[g]);
            residuals[j].group[g] = folded >> 1 ^ -(folded & 1);
            a[g] = left(a[g], length) | right(b[g], rest);
            b[g] = left(b[g], length) | right(c[g], rest);
            c[g] = left(c[g], length);
            if (wide && j == 0) c[g] |= right(d[g], rest); /* The three codes to come lie within three words. */
            used[g] += length;
            if (taps) predict(s, g, taps, wide, (ptrdiff_t)at + j - STEP);
        }
    words moved[GROUPS], wrong[GROUPS], any = {0};
    for (int g = 0; g < groups; g++) {
        moved[g] = s->position.group[g] + (used[g] & s->moving.group[g]);
        any |= wrong[g] = (step_bits - used[g]) | (s->limit.group[g] - moved[g]);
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

/* Places [at, at + STORE) of a narrow tile, as 16-bit samples in the order of memory. */
TARGET AVFEED_INLINE void pcm_rows(const lanes *s, int g, uint32_t at, words rows[4]) {
    for (int j = 0; j < 4; j++) {
        words pair = s->pairs[MAX_ORDER + at + 2 * j + 1].group[g];
        rows[j] = join_halves(left(pair << 16, s->scale.group[g]), left(pair >> 16, s->scale.group[g]));
        if (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) rows[j] = rows[j] << 16 | rows[j] >> 16;
    }
}

/* Places [at, at + 4) of the tile, as 32-bit samples. */
TARGET AVFEED_INLINE void subframe_rows(const lanes *s, int g, int wide, uint32_t at, words rows[4]) {
    for (int j = 0; j < 4; j++) {
        words pair = s->pairs[MAX_ORDER + at + (j | 1)].group[g];
        words narrow = (words)((ints)(j & 1 ? pair << 16 : pair) >> 16);
        rows[j] = left(wide ? s->residuals[at + j].group[g] : narrow, s->scale.group[g]);
    }
}

/* Copies samples [t, t + count) of every lane from the tile to its frame. */
TARGET static __attribute__((noinline)) void flush(const lanes *restrict s, int groups, uint32_t t, uint32_t count) {
    int is_pcm = s->frames[0]->pcm != NULL;
    for (int g = 0; g < groups; g++) {
        uint8_t spare[TILE * sizeof(int32_t)], *out[WIDTH];
        words rows[4];
        for (int j = 0, i = g * WIDTH; j < WIDTH; j++, i++) {
            const frame *f = s->frames[i];
            out[j] = !s->moving.lane[i] ? spare : is_pcm ? (uint8_t *)(f->pcm + t) : (uint8_t *)(f->out + t);
        }
        if (is_pcm)
            for (uint32_t at = 0; at < count; at += STORE) pcm_rows(s, g, at, rows), store_words(rows, out, 2 * at);
        else if (s->wide)
            for (uint32_t at = 0; at < count; at += 4) subframe_rows(s, g, 1, at, rows), store_words(rows, out, 4 * at);
        else
            for (uint32_t at = 0; at < count; at += 4) subframe_rows(s, g, 0, at, rows), store_words(rows, out, 4 * at);
    }
}

TARGET AVFEED_INLINE void step(lanes *s, int groups, int taps, int wide, uint32_t t, uint32_t at) {
    uint32_t irregular = due(s, groups, t);
    if (__builtin_expect(irregular, 0)) irregular = next_partitions(s, irregular, t);
    uint32_t failed = read_codes(s, groups, taps, wide, irregular, t, at);
    if (__builtin_expect(failed, 0)) redo(s, failed, t, s->residuals + at);
}

/* Decodes samples [from, to), a multiple of STORE, of every lane that is moving. Returns where it stopped, which is
 * sooner if the lanes became wide. */
TARGET AVFEED_INLINE uint32_t run(lanes *s, int groups, int taps, int wide, uint32_t from, uint32_t to) {
    row *tile = s->pairs + MAX_ORDER, *upper_tile = s->upper_pairs + MAX_ORDER;
    for (uint32_t t = from, count; t < to; t += count) {
        count = to - t < TILE ? to - t : TILE;
        step(s, groups, 0, wide, t, 0);
        for (uint32_t at = STEP; at < count; at += STEP) step(s, groups, taps, wide, t + at, at);
        for (uint32_t at = count - STEP; at < count; at++)
            for (int g = 0; g < groups; g++) predict(s, g, taps, wide, at);
        flush(s, groups, t, count);
        uint32_t too_wide = wide ? 0 : outgrown(s, groups);
        if (too_wide) return widen(s, too_wide, (uint32_t)taps, t, count), t + count;
        memmove(tile - 2 * taps, tile + count - 2 * taps, 2 * taps * sizeof(row));
        if (wide) memmove(upper_tile - 2 * taps, upper_tile + count - 2 * taps, 2 * taps * sizeof(row));
    }
    return to;
}

/* Constant bounds let the compiler unroll each variant. */
TARGET AVFEED_INLINE uint32_t run_variant(lanes *s, int used, uint32_t taps, int wide, uint32_t from, uint32_t to) {
    if (taps > 6) return run(s, GROUPS, MAX_ORDER / 2, wide, from, to);
    if (used <= WIDTH) return taps == 4 ? run(s, 1, 4, wide, from, to) : run(s, 1, 6, wide, from, to);
    return taps == 4 ? run(s, GROUPS, 4, wide, from, to) : run(s, GROUPS, 6, wide, from, to);
}

/* Out of line, so that each has the registers to itself. */
TARGET static __attribute__((noinline)) uint32_t run_narrow(lanes *restrict s, int used, uint32_t taps, uint32_t from,
                                                            uint32_t to) {
    return run_variant(s, used, taps, 0, from, to);
}

TARGET static __attribute__((noinline)) uint32_t run_wide(lanes *restrict s, int used, uint32_t taps, uint32_t from,
                                                          uint32_t to) {
    return run_variant(s, used, taps, 1, from, to);
}

/* Decodes the open subframes of up to LANES frames that hold more than MAX_ORDER samples. */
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
        /* The side of 16-bit stereo may take 17 bits but seldom does, so it starts narrow. */
        s.wide |= f->bits > 17 || (f->bits == 17 && !history_is_narrow(f, taps, from));
        s.limit.lane[i] = f->limit;
        s.moving.lane[i] = ~0u;
        s.scale.lane[i] = f->scale;
        resume(&s, i, from);
    }
    for (int i = 0; i < used; i++) load_predictor(&s, i, taps, from);

    /* Only the stream's last frame is shorter than the others. */
    while (used) {
        uint32_t to = frames[used - 1]->count / STORE * STORE;
        if (!s.wide) from = run_narrow(&s, used, taps, from, to);
        if (s.wide) from = run_wide(&s, used, taps, from, to);
        for (; used && frames[used - 1]->count < to + STORE; idle(&s, used)) {
            frame *f = frames[--used];
            f->position = s.position.lane[used];
            if (s.range.lane[used] >> f->bits) f->failed = 1;
            predict_plainly(f, to, f->count);
        }
    }
}

TARGET int DECODE_FRAMES(frame *frames, int count, uint32_t slack) {
    for (uint32_t channel = 0; channel < frames->channels; channel++) {
        frame *waiting[LANES];
        for (int i = 0, used = 0; i < count; i++) {
            frame *f = &frames[i];
            if (open_subframe(f, channel)) {
                if (f->count > MAX_ORDER) waiting[used++] = f;
                else predict_plainly(f, f->order, f->count);
            }
            if (used == LANES || (used && i == count - 1)) decode_lanes(waiting, used, slack), used = 0;
        }
    }
    for (int i = 0; i < count; i++)
        if (!close_frame(&frames[i])) return 0;
    return 1;
}

TARGET int WRITE_FLOATS(const frame *f, size_t from, size_t count, avfeed_sink sink) {
    return write_floats(f, from, count, sink);
}
