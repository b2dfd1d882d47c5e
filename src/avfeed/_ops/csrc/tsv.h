/* Lines of "name<TAB>number". It includes nothing of Python's, so that it can be built alone for fuzzing. */
#ifndef AVFEED_TSV_H
#define AVFEED_TSV_H

#include <string.h>

#include "common.h"

#define TSV_MOST_DIGITS 18

/* The number of rows, or -1. `text` has room for all of the input, and `ends` and `numbers` for `room` rows. */
static inline ptrdiff_t tsv_split(
    const uint8_t *at, const uint8_t *stop, uint8_t *text, int32_t *ends, int64_t *numbers, ptrdiff_t room) {
    ptrdiff_t rows = 0, used = 0;
    while (at < stop) {
        const uint8_t *tab = memchr(at, '\t', stop - at);
        if (!tab || tab == at || rows == room || at[0] <= '"' || tab[-1] <= '"') return -1;
        memcpy(text + used, at, tab - at);
        used += tab - at;
        int64_t number = 0;
        for (at = tab + 1; at < stop && at - tab <= TSV_MOST_DIGITS && *at >= '0' && *at <= '9'; at++)
            number = 10 * number + (*at - '0');
        if (at == tab + 1) return -1;
        if (at < stop && *at == '\r') at++;
        if (at < stop && *at++ != '\n') return -1;
        ends[rows] = (int32_t)used;
        numbers[rows++] = number;
    }
    /* A line with no tab has run into the next one's name. */
    return memchr(text, '\n', used) || memchr(text, '\r', used) || memchr(text, 0, used) ? -1 : rows;
}

#endif
