/* Plans for the mixed-radix FFT of fft_lanes.h. */
#include "fft.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#define LANES 4
#include "fft_lanes.h"
#undef LANES
#ifdef AVFEED_X86
#define LANES 8
#include "fft_lanes.h"
#undef LANES
#define LANES 16
#include "fft_lanes.h"
#undef LANES
#endif

/* Returns the number of passes, or -1. The first pass needs no twiddles, so the largest radix goes there. */
static int factor(int64_t size, int radices[20]) {
    int count = 0, twos = 0;
    if (size < 1 || size > AVFEED_FFT_MAX_SIZE) return -1;
    for (; size % 2 == 0; size /= 2) twos++;
    for (int radix = 3; radix <= AVFEED_FFT_MAX_RADIX; radix += 2)
        for (; size % radix == 0; size /= radix) radices[count++] = radix;
    for (; twos >= 3 && twos != 4; twos -= 3) radices[count++] = 8;
    for (; twos >= 2; twos -= 2) radices[count++] = 4;
    if (twos) radices[count++] = 2;
    for (int i = 1; i < count; i++)
        for (int j = i, larger = radices[i]; j && radices[j - 1] < larger; j--) radices[j] = radices[j - 1], radices[j - 1] = larger;
    return size == 1 ? count : -1;
}

int avfeed_fft_takes(int64_t size) { return factor(size, (int[20]){0}) >= 0; }

static avfeed_fft *make_plan(int size) {
    /* The passes have size - 1 twiddles in all. */
    avfeed_fft *fft = calloc(1, sizeof *fft + (size_t)size * (3 * sizeof *fft->roots + 2 * sizeof *fft->places));
    if (!fft) return NULL;
    fft->size = size;
    fft->passes = factor(size, fft->radices);
    fft->roots = (void *)(fft + 1);
    fft->places = (void *)(fft->roots + 3 * size);
    for (int k = 0; k < 2 * size; k++) {
        fft->roots[k][0] = (float)cos(M_PI * k / size);
        fft->roots[k][1] = (float)-sin(M_PI * k / size);
    }
    float (*twiddle)[2] = fft->roots + 2 * size;
    for (int pass = 0, stride = 1; pass < fft->passes; stride *= fft->radices[pass++]) {
        int radix = fft->radices[pass], step = 2 * size / (stride * radix);
        fft->twiddles[pass] = twiddle;
        for (int j = 0; j < stride; j++)
            for (int i = 1; i < radix; i++) memcpy(twiddle++, fft->roots[i * j * step], sizeof *twiddle);
    }
    for (int n = 0; n < size; n++) {
        int place = 0;
        for (int pass = fft->passes - 1, digits = n, stride = size; pass >= 0; digits /= fft->radices[pass--])
            place += digits % fft->radices[pass] * (stride /= fft->radices[pass]);
        fft->places[n] = fft->places[size + n] = place;
    }
    return fft;
}

const avfeed_fft *avfeed_fft_plan(int64_t size) {
    static avfeed_fft *_Atomic plans; /* No lock, which a fork could leave held. A race makes one plan twice. */
    for (const avfeed_fft *fft = plans; fft; fft = fft->next)
        if (fft->size == size) return fft;
    avfeed_fft *fft = avfeed_fft_takes(size) ? make_plan((int)size) : NULL;
    while (fft && !atomic_compare_exchange_weak(&plans, &fft->next, fft)) continue;
    return fft;
}
