/* Takes NumPy arrays as arguments of the audio kernels. */
#ifndef AVFEED_WAVE_ARRAYS_H
#define AVFEED_WAVE_ARRAYS_H

#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "span.h"

/* Borrows a C-contiguous array of `ndim` axes whose struct code is among `codes`. Returns that code, or 0 with an
   exception set. A zeroed or released view is safe to release again. */
static inline char borrow_array(PyObject *array, Py_buffer *view, int ndim, const char *codes, int writable) {
    if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0)) < 0) return 0;
    const char *format = view->format;
    if (view->ndim == ndim && format[0] && !format[1] && strchr(codes, format[0])) return format[0];
    PyErr_Format(PyExc_ValueError, "expected %d axes of a type among '%s', got %d of '%s'", ndim, codes, view->ndim, format);
    PyBuffer_Release(view);
    return 0;
}

/* The arrays of a list. It starts zeroed. */
typedef struct {
    Py_buffer *views;
    Py_ssize_t count;
} Rows;

/* Borrows each array as `borrow_array` does. Returns 0 with an exception set; release_rows() must follow either way. */
static inline int borrow_rows(PyObject *list, Rows *rows, int ndim, const char *codes, int writable) {
    if (!PyList_Check(list)) return PyErr_SetString(PyExc_TypeError, "expected a list of arrays"), 0;
    if (!(rows->views = calloc(PyList_Size(list) + 1, sizeof *rows->views))) return PyErr_NoMemory(), 0;
    for (; rows->count < PyList_Size(list); rows->count++)
        if (!borrow_array(PyList_GetItem(list, rows->count), rows->views + rows->count, ndim, codes, writable)) return 0;
    return 1;
}

static inline void release_rows(Rows *rows) {
    for (Py_ssize_t i = 0; i < rows->count; i++) PyBuffer_Release(rows->views + i);
    free(rows->views);
}

/* Returns `holds`, and sets a ValueError if that is 0. */
static inline int require(int holds, const char *message) {
    if (!holds) PyErr_SetString(PyExc_ValueError, message);
    return holds;
}

#endif
