/* Splits lines of "name<TAB>number" without the GIL. `_ops/tsv.py` has the twin, and says what is accepted. */
#include <Python.h>

#include <string.h>

#include "common.h"

#define MOST_DIGITS 18

/* The number of rows, or -1. `text` has room for all of the input, and `ends` and `numbers` for `room` rows. */
static Py_ssize_t split(
    const uint8_t *at, const uint8_t *stop, uint8_t *text, int32_t *ends, int64_t *numbers, Py_ssize_t room) {
    Py_ssize_t rows = 0, used = 0;
    while (at < stop) {
        const uint8_t *tab = memchr(at, '\t', stop - at);
        if (!tab || tab == at || rows == room || at[0] <= '"' || tab[-1] <= '"') return -1;
        memcpy(text + used, at, tab - at);
        used += tab - at;
        int64_t number = 0;
        for (at = tab + 1; at < stop && at - tab <= MOST_DIGITS && *at >= '0' && *at <= '9'; at++)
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

static PyObject *split_tsv(PyObject *self, PyObject *args) {
    Py_buffer data, text, ends, numbers;
    if (!PyArg_ParseTuple(args, "y*w*w*w*", &data, &text, &ends, &numbers)) return NULL;
    Py_ssize_t rows = 0, room = ends.len / (Py_ssize_t)sizeof(int32_t);
    int fits = data.len <= INT32_MAX && text.len >= data.len && numbers.len / (Py_ssize_t)sizeof(int64_t) >= room;
    if (fits && data.len) {
        Py_BEGIN_ALLOW_THREADS
        rows = split(data.buf, (const uint8_t *)data.buf + data.len, text.buf, ends.buf, numbers.buf, room);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&data);
    PyBuffer_Release(&text);
    PyBuffer_Release(&ends);
    PyBuffer_Release(&numbers);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the outputs are too small, or the input is over 2 GiB");
    return PyLong_FromSsize_t(rows);
}

PyMethodDef avfeed_tsv_methods[] = {
    {"split_tsv", split_tsv, METH_VARARGS, "split_tsv(data, text, ends, numbers) -> the number of rows, or -1"},
    {NULL},
};
