/* Splits lines of "name<TAB>number" without the GIL. `_ops/tsv.py` has the twin, and says what is accepted. */
#include <Python.h>

#include "tsv.h"

static PyObject *split_tsv(PyObject *self, PyObject *args) {
    Py_buffer data, text, ends, numbers;
    if (!PyArg_ParseTuple(args, "y*w*w*w*", &data, &text, &ends, &numbers)) return NULL;
    Py_ssize_t rows = 0, room = ends.len / (Py_ssize_t)sizeof(int32_t);
    int fits = data.len <= INT32_MAX && text.len >= data.len && numbers.len / (Py_ssize_t)sizeof(int64_t) >= room;
    if (fits && data.len) {
        Py_BEGIN_ALLOW_THREADS
        rows = tsv_split(data.buf, (const uint8_t *)data.buf + data.len, text.buf, ends.buf, numbers.buf, room);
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
