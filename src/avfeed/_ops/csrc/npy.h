/* The header of a .npy file, in the one spelling that `numpy.save` gives a matrix of little-endian signed integers. */
#ifndef AVFEED_NPY_H
#define AVFEED_NPY_H

#include <string.h>

#include "common.h"

#define NPY_LONGEST_HEADER 256

typedef struct {
    int64_t start, rows, columns;
    int itemsize, fortran;
} NpyHeader;

AVFEED_INLINE int npy_word(const uint8_t **at, const uint8_t *end, const char *word) {
    size_t size = strlen(word);
    if ((size_t)(end - *at) < size || memcmp(*at, word, size)) return 0;
    *at += size;
    return 1;
}

AVFEED_INLINE int npy_number(const uint8_t **at, const uint8_t *end, int64_t *value) {
    const uint8_t *first = *at;
    for (*value = 0; *at < end && *at - first < 9 && **at >= '0' && **at <= '9'; ++*at)
        *value = *value * 10 + (**at - '0');
    return *at > first;
}

/* Non-zero if `data` is such a file and holds all of its values. Anything else is left to NumPy. */
static inline int npy_parse(const uint8_t *data, size_t size, NpyHeader *header) {
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    return 0;
#endif
    if (size < 10 || memcmp(data, "\x93NUMPY\x01\x00", 8)) return 0;
    header->start = 10 + (data[8] | data[9] << 8);
    if ((size_t)header->start > size) return 0;
    const uint8_t *at = data + 10, *end = data + header->start;
    int64_t itemsize;
    if (!npy_word(&at, end, "{'descr': '<i") || !npy_number(&at, end, &itemsize) ||
        (itemsize != 2 && itemsize != 4 && itemsize != 8) || !npy_word(&at, end, "', 'fortran_order': "))
        return 0;
    header->itemsize = (int)itemsize;
    header->fortran = npy_word(&at, end, "True");
    if ((!header->fortran && !npy_word(&at, end, "False")) || !npy_word(&at, end, ", 'shape': (") ||
        !npy_number(&at, end, &header->rows) || !npy_word(&at, end, ", ") || !npy_number(&at, end, &header->columns) ||
        !npy_word(&at, end, "), }"))
        return 0;
    return (uint64_t)(header->rows * header->columns * itemsize) <= size - header->start;
}

#endif
