/* Batches of codec tokens and phones, each in one call without the GIL. `_ops/tokens.py` has the twins. */
#include <Python.h>

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "changing_files.h"
#include "common.h"
#include "npy.h"

/* Where the .npy file of one row lies: in memory, or from `start` of the file at `path`. */
typedef struct {
    Py_buffer view;
    const uint8_t *data; /* The file's bytes within `view`. */
    Py_ssize_t length;
    PyObject *encoded;
    const char *path;
    long long start, size;
    int done;
} Source;

#define WIDEN(type)                                                                         \
    do {                                                                                    \
        typedef type __attribute__((aligned(1), may_alias)) loose;                          \
        const loose *in = (const loose *)data;                                              \
        if (!header->fortran)                                                               \
            for (int64_t i = 0; i < frames * books; i++) out[i] = in[i];                    \
        else                                                                                \
            for (int64_t t = 0; t < frames; t++)                                            \
                for (int64_t q = 0; q < books; q++) out[t * books + q] = in[q * frames + t]; \
    } while (0)

AVFEED_INLINE void widen(const NpyHeader *header, const uint8_t *restrict data, int64_t *restrict out) {
    int64_t frames = header->rows, books = header->columns;
    if (header->itemsize == 2) WIDEN(int16_t);
    else if (header->itemsize == 4) WIDEN(int32_t);
    else WIDEN(int64_t);
}

static void widen_baseline(const NpyHeader *header, const uint8_t *data, int64_t *out) { widen(header, data, out); }

#ifdef AVFEED_X86
AVFEED_AVX2 static void widen_avx2(const NpyHeader *header, const uint8_t *data, int64_t *out) {
    widen(header, data, out);
}
#else
#define widen_avx2 widen_baseline
#endif

/* Up to `size` bytes from `start` of a file, or -1. A pipe must not block the open. */
static ssize_t read_file(int folder, const char *path, void *into, size_t size, long long start) {
    int fd = openat(folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return -1;
    ssize_t count = pread(fd, into, size, start);
    close(fd);
    return count;
}

static int fill_row(const Source *source, uint8_t *scratch, size_t room, int64_t frames, int64_t books, int64_t *out) {
    const uint8_t *data = source->data;
    ssize_t size = source->length;
    if (source->path) {
        size_t wanted = source->size >= 0 && (size_t)source->size < room ? (size_t)source->size : room;
        size = scratch ? read_file(AT_FDCWD, source->path, scratch, wanted, source->start) : -1;
        data = scratch;
    }
    NpyHeader header;
    if (size < 0 || !npy_parse(data, size, &header) || header.rows != frames || header.columns != books) return 0;
    (avfeed_avx2 ? widen_avx2 : widen_baseline)(&header, data + header.start, out);
    return 1;
}

typedef struct {
    Source *source;
    uint8_t *scratch;
    size_t room;
    int64_t frames, books, *out;
} Fill;

static void run_fill(void *context) {
    Fill *fill = context;
    fill->source->done = fill_row(fill->source, fill->scratch, fill->room, fill->frames, fill->books, fill->out);
}

static int take_source(PyObject *given, Source *source) {
    if (!PyTuple_Check(given)) {
        if (PyObject_GetBuffer(given, &source->view, PyBUF_SIMPLE) < 0) return 0;
        source->data = source->view.buf, source->length = source->view.len;
        return 1;
    }
    if (!PyArg_ParseTuple(given, "O&LL", PyUnicode_FSConverter, &source->encoded, &source->start, &source->size))
        return 0;
    source->path = PyBytes_AsString(source->encoded);
    return 1;
}

static int take_integers(PyObject *given, Py_buffer *view, int ndim, int itemsize, int flags) {
    if (PyObject_GetBuffer(given, view, PyBUF_ND | flags) < 0) return 0;
    if (view->ndim == ndim && view->itemsize == itemsize) return 1;
    PyErr_Format(PyExc_ValueError, "expected an array of %d dimensions and %d-byte integers", ndim, itemsize);
    return 0;
}

static void release(Py_buffer *views, int count) {
    for (int i = 0; i < count; i++)
        if (views[i].obj) PyBuffer_Release(&views[i]);
}

/* `shard` is a map or a path, and where the shard starts in it. A row outside it stays empty, and so is left to Python. */
static int take_packed_source(PyObject *shard, int64_t start, int64_t size, Source *source) {
    PyObject *file = PyTuple_GetItem(shard, 0), *offset = file ? PyTuple_GetItem(shard, 1) : NULL;
    long long base = offset ? PyLong_AsLongLong(offset) : -1;
    if (base < 0 || start < 0 || size < 0 || start > INT64_MAX - base) return !PyErr_Occurred();
    source->start = start += base, source->size = size;
    if (PyUnicode_Check(file))
        return PyUnicode_FSConverter(file, &source->encoded) && (source->path = PyBytes_AsString(source->encoded));
    if (PyObject_GetBuffer(file, &source->view, PyBUF_SIMPLE) < 0) return 0;
    if (size <= source->view.len - start) source->data = (const uint8_t *)source->view.buf + start, source->length = size;
    return 1;
}

/* `given` is a `PackedCodes`. */
static int take_packed_sources(PyObject *given, Source *sources, Py_ssize_t count) {
    PyObject *shards, *arrays[4];
    Py_buffer views[4] = {{0}};
    int taken = PyArg_ParseTuple(given, "OOOOO", &shards, arrays, arrays + 1, arrays + 2, arrays + 3);
    for (int i = 0; taken && i < 4; i++) taken = take_integers(arrays[i], views + i, 1, 8, 0);
    const int64_t *numbers = views[0].buf, *starts = views[1].buf, *sizes = views[2].buf, *rows = views[3].buf;
    for (Py_ssize_t i = 0; taken && i < count; i++) {
        int64_t row = i < views[3].shape[0] ? rows[i] : -1;
        if (row < 0 || row >= views[0].shape[0] || row >= views[1].shape[0] || row >= views[2].shape[0]) {
            PyErr_SetString(PyExc_ValueError, "the rows do not fit the pack");
            taken = 0;
            break;
        }
        PyObject *number = PyLong_FromLongLong(numbers[row]), *shard = number ? PyObject_GetItem(shards, number) : NULL;
        taken = shard && take_packed_source(shard, starts[row], sizes[row], sources + i);
        Py_XDECREF(number);
        Py_XDECREF(shard);
    }
    release(views, 4);
    return taken;
}

static PyObject *fill_codes(PyObject *self, PyObject *args) {
    PyObject *given, *lengths, *array, *left = NULL;
    Py_buffer views[2] = {{0}};
    Source *sources = NULL;
    Py_ssize_t count = 0;
    if (!PyArg_ParseTuple(args, "OOO", &given, &lengths, &array) ||
        !take_integers(lengths, &views[0], 1, 8, 0) || !take_integers(array, &views[1], 3, 8, PyBUF_WRITABLE))
        goto end;
    int packed = PyTuple_Check(given);
    if ((count = packed ? views[0].shape[0] : PyList_Size(given)) < 0) goto end;
    const int64_t *frames = views[0].buf, width = views[1].shape[1], books = views[1].shape[2];
    int fits = views[0].shape[0] == count && views[1].shape[0] == count, files = 0;
    for (Py_ssize_t i = 0; fits && i < count; i++) fits = frames[i] >= 0 && frames[i] <= width;
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "the tokens do not fit the batch");
        goto end;
    }
    if (!(sources = calloc(count + 1, sizeof *sources))) {
        PyErr_NoMemory();
        goto end;
    }
    if (packed && !take_packed_sources(given, sources, count)) goto end;
    if (packed) avfeed_watch_maps();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!packed && !take_source(PyList_GetItem(given, i), &sources[i])) goto end;
        files |= sources[i].path != NULL;
    }
    Py_BEGIN_ALLOW_THREADS
    size_t room = NPY_LONGEST_HEADER + width * books * sizeof(int64_t);
    uint8_t *scratch = files ? malloc(room) : NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        int64_t *out = (int64_t *)views[1].buf + i * width * books;
        /* The hardware prefetcher works only within a page, and a packed row is about two. */
        const Source *next = &sources[i + 1];
        for (Py_ssize_t at = 0; at < next->length && at < 1 << 16; at += 64) __builtin_prefetch(next->data + at, 0, 2);
        avfeed_read_mapped(run_fill, &(Fill){sources + i, scratch, room, frames[i], books, out});
        memset(out + frames[i] * books, 0, (width - frames[i]) * books * sizeof *out);
    }
    free(scratch);
    Py_END_ALLOW_THREADS
    left = PyList_New(0);
    for (Py_ssize_t i = 0; left && i < count; i++) {
        if (sources[i].done) continue;
        PyObject *position = PyLong_FromSsize_t(i);
        if (!position || PyList_Append(left, position) < 0) Py_CLEAR(left);
        Py_XDECREF(position);
    }
end:
    for (Py_ssize_t i = 0; sources && i < count; i++) {
        release(&sources[i].view, 1);
        Py_XDECREF(sources[i].encoded);
    }
    free(sources);
    release(views, 2);
    return left;
}

/* Takes about a microsecond, far less than reacquiring the GIL would, so it keeps the GIL. */
static PyObject *fill_phones(PyObject *self, PyObject *args) {
    PyObject *given[5], *result = NULL;
    Py_buffer views[5] = {{0}};
    int blanks;
    if (!PyArg_ParseTuple(args, "OOOpOO", &given[0], &given[1], &given[2], &blanks, &given[3], &given[4]) ||
        !take_integers(given[0], &views[0], 1, 4, 0) || !take_integers(given[1], &views[1], 1, 8, 0) ||
        !take_integers(given[2], &views[2], 1, 8, 0) || !take_integers(given[3], &views[3], 2, 8, PyBUF_WRITABLE) ||
        !take_integers(given[4], &views[4], 1, 8, PyBUF_WRITABLE))
        goto end;
    const int32_t *ids = views[0].buf;
    const int64_t *offsets = views[1].buf, *rows = views[2].buf, count = views[2].shape[0], width = views[3].shape[1];
    int64_t *lengths = views[4].buf;
    if (views[3].shape[0] != count || views[4].shape[0] != count) goto misfit;
    memset(views[3].buf, 0, views[3].len);
    for (int64_t i = 0; i < count; i++) {
        if (rows[i] < 0 || rows[i] >= views[1].shape[0] - 1) goto misfit;
        int64_t start = offsets[rows[i]], stop = offsets[rows[i] + 1], *out = (int64_t *)views[3].buf + i * width;
        if (start < 0 || stop < start || stop > views[0].shape[0]) goto misfit;
        if ((lengths[i] = (stop - start) * (1 + blanks) + blanks) > width) goto misfit;
        for (int64_t k = 0; k < stop - start; k++) out[k * (1 + blanks) + blanks] = ids[start + k];
    }
    result = Py_NewRef(Py_None);
    goto end;
misfit:
    PyErr_SetString(PyExc_ValueError, "the phones do not fit the batch");
end:
    release(views, 5);
    return result;
}

/* `names` holds one name for each of `sizes`, and each ends with a zero byte. */
static PyObject *visit_files(PyObject *self, PyObject *args) {
    PyObject *joined, *array, *result = NULL;
    Py_buffer view = {0};
    Py_ssize_t limit;
    int folder;
    if (!PyArg_ParseTuple(args, "iSnO", &folder, &joined, &limit, &array)) return NULL;
    const char *names = PyBytes_AsString(joined);
    Py_ssize_t length = PyBytes_Size(joined);
    if (limit < 0 || limit > 1 << 20) return PyErr_Format(PyExc_ValueError, "a limit of %zd bytes", limit);
    char *data = NULL, *next;
    if (!take_integers(array, &view, 1, 8, PyBUF_WRITABLE)) goto end;
    Py_ssize_t count = 0;
    for (Py_ssize_t i = 0; i < length; i++) count += !names[i];
    if (count != view.shape[0]) {
        PyErr_SetString(PyExc_ValueError, "expected one name for each size");
        goto end;
    }
    if (!(next = data = malloc(count * limit + 1))) {
        PyErr_NoMemory();
        goto end;
    }
    int64_t *sizes = view.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++, names += strlen(names) + 1) {
        struct stat status;
        if (!limit)
            sizes[i] = fstatat(folder, names, &status, 0) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
        else if ((sizes[i] = read_file(folder, names, next, limit, 0)) == limit)
            sizes[i] = -1;
        else if (sizes[i] > 0)
            next += sizes[i];
    }
    Py_END_ALLOW_THREADS
    result = PyBytes_FromStringAndSize(data, next - data);
end:
    free(data);
    release(&view, 1);
    return result;
}

PyMethodDef avfeed_token_methods[] = {
    {"fill_codes", fill_codes, METH_VARARGS, "Widen and pad .npy token files. Returns the positions that it left."},
    {"fill_phones", fill_phones, METH_VARARGS, "Gather and pad phone ids, with or without blanks."},
    {"visit_files", visit_files, METH_VARARGS,
     "Write the size of each file of a folder, or -1. With a limit, also return the bytes of those shorter than it."},
    {NULL},
};
