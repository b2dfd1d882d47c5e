/* Files that change: telling that they have, for which `_ops/file_states.py` has the twins, and surviving it in a map.
   Python's own stat gives up the GIL each time, and winning that back costs far more than the call. */
#include <Python.h>

#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"
#include "changing_files.h"

static PyObject *open_file_state(PyObject *self, PyObject *descriptor) {
    struct stat status;
    int file = (int)PyLong_AsLong(descriptor);
    if (PyErr_Occurred()) return NULL;
    if (fstat(file, &status) < 0) return PyErr_SetFromErrno(PyExc_OSError);
    return Py_BuildValue("LL", (long long)status.st_size, nanoseconds(status.st_mtim));
}

typedef struct {
    const char *path;
    long long size, modified, changed;
    int differs;
} Known;

static PyObject *changed_files(PyObject *self, PyObject *args) {
    PyObject *list, *result = NULL;
    int may_block;
    if (!PyArg_ParseTuple(args, "O!p", &PyList_Type, &list, &may_block)) return NULL;
    Py_ssize_t count = PyList_Size(list);
    Known *files = calloc(count + 1, sizeof *files);
    if (!files) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        Known *file = files + i;
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "yLLL", &file->path, &file->size, &file->modified, &file->changed)) goto end;
    }
    PyThreadState *thread = may_block ? PyEval_SaveThread() : NULL;
    for (Known *file = files; file < files + count; file++) {
        struct stat status;
        file->differs = stat(file->path, &status) < 0 || status.st_size != file->size ||
                        nanoseconds(status.st_mtim) != file->modified || nanoseconds(status.st_ctim) != file->changed;
    }
    if (thread) PyEval_RestoreThread(thread);
    result = PyList_New(0);
    for (Py_ssize_t i = 0; result && i < count; i++) {
        if (!files[i].differs) continue;
        PyObject *position = PyLong_FromSsize_t(i);
        if (!position || PyList_Append(result, position) < 0) Py_CLEAR(result);
        Py_XDECREF(position);
    }
end:
    free(files);
    return result;
}

static _Thread_local sigjmp_buf *volatile escape; /* set while this thread reads a map */
static struct sigaction displaced;

static void on_bus_error(int number, siginfo_t *info, void *context) {
    static const struct sigaction by_default = {.sa_handler = SIG_DFL};
    static volatile sig_atomic_t is_passed_on;
    int is_fault = info->si_code == BUS_ADRERR || info->si_code == BUS_OBJERR || info->si_code == BUS_ADRALN;
    if (escape && is_fault) siglongjmp(*escape, 1);
    /* It is someone else's. faulthandler hands it back to us, or does nothing if it has been disabled since. */
    if (displaced.sa_handler == SIG_IGN && !is_fault) return;
    if (displaced.sa_handler != SIG_DFL && displaced.sa_handler != SIG_IGN && !is_passed_on) {
        int can_mend = displaced.sa_flags & SA_SIGINFO; /* Only such a handler is told where the fault was. */
        is_passed_on = 1;
        can_mend ? displaced.sa_sigaction(number, info, context) : displaced.sa_handler(number);
        is_passed_on = 0;
        if (can_mend || !is_fault) return;
    }
    sigaction(SIGBUS, &by_default, NULL);
    if (!is_fault) raise(SIGBUS); /* A fault comes again by itself. */
}

void avfeed_watch_maps(void) {
    struct sigaction present, ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    if (sigaction(SIGBUS, NULL, &present) < 0 || present.sa_sigaction == on_bus_error) return;
    displaced = present;
    sigaction(SIGBUS, &ours, NULL);
}

int avfeed_read_mapped(void (*read)(void *context), void *context) {
    sigjmp_buf here;
    if (sigsetjmp(here, 0)) return escape = NULL, 0;
    escape = &here;
    read(context);
    escape = NULL;
    return 1;
}

typedef struct {
    void *into;
    const void *from;
    size_t size;
} Copy;

static void run_copy(void *context) {
    const Copy *copy = context;
    memcpy(copy->into, copy->from, copy->size);
}

static PyObject *copy_mapped(PyObject *self, PyObject *args) {
    PyObject *source, *target;
    Py_buffer map, out;
    Py_ssize_t start;
    if (!PyArg_ParseTuple(args, "OnO", &source, &start, &target) || PyObject_GetBuffer(source, &map, PyBUF_SIMPLE) < 0) return NULL;
    if (PyObject_GetBuffer(target, &out, PyBUF_WRITABLE) < 0) return PyBuffer_Release(&map), NULL;
    int copied = start >= 0 && out.len <= map.len - start;
    if (copied) {
        avfeed_watch_maps();
        Py_BEGIN_ALLOW_THREADS
        copied = avfeed_read_mapped(run_copy, &(Copy){out.buf, (const char *)map.buf + start, out.len});
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&map), PyBuffer_Release(&out);
    return PyBool_FromLong(copied);
}

PyMethodDef avfeed_file_methods[] = {
    {"copy_mapped", copy_mapped, METH_VARARGS, "copy_mapped(map, start, out): fill `out`. False if the file lacks those bytes."},
    {"open_file_state", open_file_state, METH_O, "The (size, mtime in ns) of a descriptor's file."},
    {"changed_files", changed_files, METH_VARARGS,
     "changed_files([(path, size, mtime, ctime)], may_block): the positions of those that differ, or cannot be found."},
    {NULL},
};
