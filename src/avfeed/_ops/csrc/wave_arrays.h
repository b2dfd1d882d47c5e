/* Takes NumPy arrays as arguments of the audio kernels. */
#ifndef AVFEED_WAVE_ARRAYS_H
#define AVFEED_WAVE_ARRAYS_H

#include <Python.h>
#include <string.h>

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

#endif
