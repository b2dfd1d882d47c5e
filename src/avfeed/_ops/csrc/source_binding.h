/* A file that Python passes as (size, head, fd, start, read), for the "O&" format. Bytes beyond `head` come from `fd`,
   in which the file begins at `start`, without the GIL; or, if `fd` is negative, from calling `read(offset, length)`. */
#ifndef AVFEED_SOURCE_BINDING_H
#define AVFEED_SOURCE_BINDING_H

#include <Python.h>
#include <unistd.h>

#include "source.h"

typedef struct {
    avfeed_source source;
    int fd;
    unsigned long long start;
    PyObject *read;
} file;

static int read_file(void *context, uint64_t offset, void *into, size_t count) {
    file *f = context;
    if (f->fd >= 0) return pread(f->fd, into, count, (off_t)(f->start + offset)) == (ssize_t)count;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *bytes = NULL;
    if (!PyErr_Occurred()) bytes = PyObject_CallFunction(f->read, "Kn", (unsigned long long)offset, (Py_ssize_t)count);
    int ok = bytes && PyBytes_Size(bytes) == (Py_ssize_t)count;
    if (ok) memcpy(into, PyBytes_AsString(bytes), count);
    Py_XDECREF(bytes);
    PyGILState_Release(state);
    return ok;
}

static int convert_file(PyObject *tuple, void *address) {
    file *f = address;
    unsigned long long size;
    PyObject *head;
    if (!PyArg_ParseTuple(tuple, "KSiKO", &size, &head, &f->fd, &f->start, &f->read)) return 0;
    const uint8_t *bytes = (const uint8_t *)PyBytes_AsString(head);
    f->source = (avfeed_source){size, bytes, (size_t)PyBytes_Size(head), read_file, f};
    return 1;
}

static PyObject *declined(void) { return PyErr_Occurred() ? NULL : Py_NewRef(Py_None); }

#endif
