/* Python bindings of the pixel kernels: validates every array, releases the GIL and walks the rows. */
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "pixel.h"

/* An array seen as [images, channels, rows, columns]. Axes that it lacks have length 1; None has no data. */
typedef struct {
    Py_buffer buffer;
    char *data, type;
    ptrdiff_t shape[4], strides[4];
} array;

enum { PICTURES, CHANNELS, ROWS, COLUMNS };
enum { WRITABLE = 1, ANY_STRIDES = 2, NO_CHANNELS = 4, OPTIONAL = 8 };

static int expect(int condition, const char *message) {
    if (!condition) PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

/* `types` lists the struct codes allowed. A zeroed array may be released whether or not this succeeds. */
static int view(PyObject *object, array *a, const char *name, const char *types, int flags) {
    if (object == Py_None && flags & OPTIONAL) return 1;
    Py_buffer *b = &a->buffer;
    if (PyObject_GetBuffer(object, b, flags & WRITABLE ? PyBUF_RECORDS : PyBUF_RECORDS_RO) < 0) return 0;
    int axis = b->ndim;
    for (int i = COLUMNS; i >= PICTURES; i--) {
        int present = axis > 0 && !(i == CHANNELS && flags & NO_CHANNELS);
        axis -= present;
        a->shape[i] = present ? b->shape[axis] : 1;
        a->strides[i] = present ? b->strides[axis] : 0;
    }
    a->data = b->buf;
    a->type = b->format[0];
    const char *fault = NULL;
    if (!a->type || b->format[1] || !strchr(types, a->type)) fault = "has the wrong type";
    else if (axis > 0 || b->ndim == 0) fault = "has the wrong number of axes";
    else if (!(flags & ANY_STRIDES) && a->shape[COLUMNS] > 1 && a->strides[COLUMNS] != b->itemsize)
        fault = "must have contiguous rows";
    if (fault) PyErr_Format(PyExc_ValueError, "%s %s", name, fault);
    return !fault;
}

static void release(array *arrays, int count) {
    for (int i = 0; i < count; i++)
        if (arrays[i].buffer.obj) PyBuffer_Release(&arrays[i].buffer);
}

static int has_shape(const array *a, ptrdiff_t pictures, ptrdiff_t channels, ptrdiff_t rows, ptrdiff_t columns) {
    return a->shape[PICTURES] == pictures && a->shape[CHANNELS] == channels && a->shape[ROWS] == rows &&
           a->shape[COLUMNS] == columns;
}

static int same_shape(const array *a, const array *b) { return !memcmp(a->shape, b->shape, sizeof a->shape); }

static void *row_of(const array *a, ptrdiff_t picture, ptrdiff_t channel, ptrdiff_t row) {
    if (!a->data) return NULL;
    return a->data + picture * a->strides[PICTURES] + channel * a->strides[CHANNELS] + row * a->strides[ROWS];
}

/* Where converted rows go: the first three arrays of a call. */
enum { OUT, MASKED, MASK, SOURCE };

static int view_targets(array *a, PyObject *out, PyObject *masked, PyObject *mask) {
    if (!view(out, a + OUT, "out", "Bf", WRITABLE) || !view(masked, a + MASKED, "masked", "Bf", WRITABLE | OPTIONAL) ||
        !expect(a[OUT].shape[CHANNELS] == 3, "out must have three channels"))
        return 0;
    if (!a[MASKED].data) return 1;
    if (!view(mask, a + MASK, "mask", "f", OPTIONAL)) return 0;
    int grey = a[MASK].shape[CHANNELS] == 1;
    if (grey) a[MASK].strides[CHANNELS] = 0;
    return expect(same_shape(a + MASKED, a + OUT) && a[MASKED].type == a[OUT].type,
                  "masked must have the shape and type of out") &&
           expect(has_shape(a + MASK, 1, grey ? 1 : 3, a[OUT].shape[ROWS], a[OUT].shape[COLUMNS]),
                  "mask must be float32 [1 or 3, H, W]");
}

static void emit(const array *a, const uint8_t *levels, ptrdiff_t picture, int channel, ptrdiff_t row) {
    void *out = row_of(a + OUT, picture, channel, row), *masked = row_of(a + MASKED, picture, channel, row);
    const float *mask = row_of(a + MASK, 0, channel, row);
    ptrdiff_t width = a[OUT].shape[COLUMNS];
    if (a[OUT].type == 'f') {
        avfeed_normalise_row(levels, out, masked, mask, width);
        return;
    }
    if (out != levels) memmove(out, levels, (size_t)width);
    if (masked) avfeed_mask_row(levels, masked, mask, width);
}

static PyObject *finish(array *arrays, int count, int ok) {
    release(arrays, count);
    if (ok) return Py_NewRef(Py_None);
    return PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

/* Views a frame's planes in a[0] to a[2]. */
static int view_yuv(PyObject *const planes[3], array *a) {
    if (!view(planes[0], a, "y", "B", NO_CHANNELS) || !view(planes[1], a + 1, "u", "B", NO_CHANNELS) ||
        !view(planes[2], a + 2, "v", "B", NO_CHANNELS))
        return 0;
    const int halved = has_shape(a + 1, a->shape[PICTURES], 1, (a->shape[ROWS] + 1) / 2, (a->shape[COLUMNS] + 1) / 2);
    return expect(same_shape(a + 1, a + 2) && (halved || same_shape(a + 1, a)),
                  "u and v must be as large as y, or half as large");
}

/* Convert the pixels of `yuv` from `top` and `left` on into the targets `a`. Returns 0 if out of memory. */
static int convert(const array *a, const array *yuv, const avfeed_factors *f, ptrdiff_t top, ptrdiff_t left, int flip) {
    /* A row starts at a chroma sample, so one that starts between two has a pixel too many. */
    const int halved = !same_shape(yuv + 1, yuv), extra = halved & (int)left;
    const ptrdiff_t width = a[OUT].shape[COLUMNS], pitch = width + extra;
    const int in_place = a[OUT].type == 'B' && !extra;
    uint8_t *scratch = malloc(3 * (size_t)pitch + 1);
    if (!scratch) return 0;
    for (ptrdiff_t t = 0; t < a[OUT].shape[PICTURES]; t++)
        for (ptrdiff_t row = 0; row < a[OUT].shape[ROWS]; row++) {
            const uint8_t *luma = row_of(yuv, t, 0, top + row);
            const uint8_t *blue = row_of(yuv + 1, t, 0, (top + row) >> halved);
            const uint8_t *red = row_of(yuv + 2, t, 0, (top + row) >> halved);
            uint8_t *rgb[3];
            for (int c = 0; c < 3; c++) rgb[c] = in_place ? row_of(a + OUT, t, c, row) : scratch + c * pitch;
            avfeed_yuv_row(luma + left - extra, blue + (left >> halved), red + (left >> halved), halved, f, rgb, pitch);
            for (int c = 0; c < 3; c++) {
                if (flip) avfeed_flip_row(rgb[c] + extra, width);
                emit(a, rgb[c] + extra, t, c, row);
            }
        }
    avfeed_finish_stores();
    free(scratch);
    return 1;
}

#define FACTORS_OF(f) &f.black, &f.gain, &f.v_red, &f.u_green, &f.v_green, &f.u_blue

static PyObject *yuv_to_planes(PyObject *self, PyObject *args) {
    PyObject *planes[3], *out, *masked, *mask;
    avfeed_factors f;
    if (!PyArg_ParseTuple(args, "OOOOOO(hhhhhh)", planes, planes + 1, planes + 2, &out, &masked, &mask, FACTORS_OF(f)))
        return NULL;
    array a[6] = {0}, *y = a + SOURCE;
    int ok = view_targets(a, out, masked, mask) && view_yuv(planes, y) &&
             expect(has_shape(a + OUT, y->shape[PICTURES], 3, y->shape[ROWS], y->shape[COLUMNS]),
                    "out must be as large as the picture");
    Py_BEGIN_ALLOW_THREADS
    ok = ok && convert(a, y, &f, 0, 0, 0);
    Py_END_ALLOW_THREADS
    return finish(a, 6, ok);
}

static PyObject *crop_yuv(PyObject *self, PyObject *args) {
    PyObject *planes[3], *out;
    Py_ssize_t top, left;
    int flip;
    avfeed_factors f;
    if (!PyArg_ParseTuple(args, "OOOOnnp(hhhhhh)", planes, planes + 1, planes + 2, &out, &top, &left, &flip, FACTORS_OF(f)))
        return NULL;
    array a[6] = {0}, *y = a + SOURCE;
    int ok = view_targets(a, out, Py_None, Py_None) && view_yuv(planes, y) &&
             expect(a[OUT].shape[PICTURES] == y->shape[PICTURES] && top >= 0 && left >= 0 &&
                        top <= y->shape[ROWS] - a[OUT].shape[ROWS] && left <= y->shape[COLUMNS] - a[OUT].shape[COLUMNS],
                    "the crop must lie within the picture");
    Py_BEGIN_ALLOW_THREADS
    ok = ok && convert(a, y, &f, top, left, flip);
    Py_END_ALLOW_THREADS
    return finish(a, 6, ok);
}

static PyObject *rgb_to_planes(PyObject *self, PyObject *args) {
    PyObject *levels, *out, *masked, *mask;
    if (!PyArg_ParseTuple(args, "OOOO", &levels, &out, &masked, &mask)) return NULL;
    array a[4] = {0}, *rgb = a + SOURCE;
    uint8_t *scratch = NULL;
    if (!view_targets(a, out, masked, mask) || !view(levels, rgb, "rgb", "B", ANY_STRIDES) ||
        !expect(same_shape(rgb, a + OUT), "out must be as large as the picture") ||
        !(scratch = malloc(3 * (size_t)rgb->shape[COLUMNS] + 1)))
        return finish(a, 4, 0);
    const ptrdiff_t width = rgb->shape[COLUMNS], step = rgb->strides[COLUMNS];
    const int interleaved = step == 3 && rgb->strides[CHANNELS] == 1;
    uint8_t *const gathered[3] = {scratch, scratch + width, scratch + 2 * width};
    Py_BEGIN_ALLOW_THREADS
    for (ptrdiff_t t = 0; t < rgb->shape[PICTURES]; t++)
        for (ptrdiff_t row = 0; row < rgb->shape[ROWS]; row++) {
            if (interleaved) avfeed_split_row(row_of(rgb, t, 0, row), gathered, width, 0);
            for (int c = 0; c < 3; c++) {
                const uint8_t *in = row_of(rgb, t, c, row);
                if (step != 1 && !interleaved)
                    for (ptrdiff_t x = 0; x < width; x++) gathered[c][x] = in[x * step];
                emit(a, step == 1 ? in : gathered[c], t, c, row);
            }
        }
    avfeed_finish_stores();
    Py_END_ALLOW_THREADS
    free(scratch);
    return finish(a, 4, 1);
}

static PyObject *interleaved_to_planes(PyObject *self, PyObject *args) {
    PyObject *pixels, *planes;
    int flip;
    if (!PyArg_ParseTuple(args, "OOp", &pixels, &planes, &flip)) return NULL;
    array a[2] = {0}, *in = a, *out = a + 1;
    if (!view(pixels, in, "hwc", "B", 0) || !view(planes, out, "out", "B", WRITABLE)) return finish(a, 2, 0);
    /* The input's three axes are rows, columns and channels. */
    const ptrdiff_t height = in->shape[1], width = in->shape[2];
    if (!expect(has_shape(in, 1, height, width, 3) && (width < 2 || in->strides[2] == 3), "hwc must be packed RGB") ||
        !expect(has_shape(out, 1, 3, height, width), "out must be as large as the picture"))
        return finish(a, 2, 0);
    Py_BEGIN_ALLOW_THREADS
    for (ptrdiff_t row = 0; row < height; row++) {
        uint8_t *const rgb[3] = {row_of(out, 0, 0, row), row_of(out, 0, 1, row), row_of(out, 0, 2, row)};
        avfeed_split_row(row_of(in, 0, row, 0), rgb, width, flip);
    }
    Py_END_ALLOW_THREADS
    return finish(a, 2, 1);
}

/* The arrays of a call to `normalize`. */
enum { LEVELS, SCALED, FACTORS, TABLE };

static avfeed_scale scale_of(const array *a, ptrdiff_t channel) {
    const float *factors = row_of(a + FACTORS, 0, 0, channel);
    return (avfeed_scale){factors[0], factors[1], row_of(a + TABLE, 0, 0, channel), a[TABLE].type == 'h'};
}

static void normalize_picture(const array *a, ptrdiff_t t) {
    const array *in = a + LEVELS, *out = a + SCALED;
    const int size = (int)out->buffer.itemsize;
    const ptrdiff_t channels = in->shape[CHANNELS], step = out->strides[COLUMNS];
    ptrdiff_t height = in->shape[ROWS], width = in->shape[COLUMNS];
    /* Rows that follow each other without a gap are one long row. */
    if (in->strides[ROWS] == width && out->strides[ROWS] == width * step) width *= height, height = 1;
    if (channels == 3 && step == 3 * size && out->strides[CHANNELS] == size) {
        const avfeed_scale scales[3] = {scale_of(a, 0), scale_of(a, 1), scale_of(a, 2)};
        for (ptrdiff_t row = 0; row < height; row++) {
            const uint8_t *const rgb[3] = {row_of(in, t, 0, row), row_of(in, t, 1, row), row_of(in, t, 2, row)};
            avfeed_scale_interleaved(rgb, row_of(out, t, 0, row), scales, size, width);
        }
        return;
    }
    for (ptrdiff_t c = 0; c < channels; c++)
        for (ptrdiff_t row = 0; row < height; row++)
            avfeed_scale_row(row_of(in, t, c, row), row_of(out, t, c, row), step, scale_of(a, c), size, width);
}

static PyObject *normalize(PyObject *self, PyObject *args) {
    PyObject *levels, *out, *factors, *table;
    if (!PyArg_ParseTuple(args, "OOOO", &levels, &out, &factors, &table)) return NULL;
    array a[4] = {0};
    if (!view(levels, a + LEVELS, "levels", "B", 0) || !view(out, a + SCALED, "out", "feh", WRITABLE | ANY_STRIDES) ||
        !view(factors, a + FACTORS, "factors", "f", 0) || !view(table, a + TABLE, "table", "feh", 0))
        return finish(a, 4, 0);
    const ptrdiff_t channels = a[LEVELS].shape[CHANNELS];
    if (!expect(same_shape(a + LEVELS, a + SCALED), "out must be as large as the picture") ||
        !expect(has_shape(a + FACTORS, 1, 1, channels, 2), "factors must be [C, 2]") ||
        !expect(has_shape(a + TABLE, 1, 1, channels, 256) && a[TABLE].type == a[SCALED].type,
                "table must be [C, 256], of the type of out"))
        return finish(a, 4, 0);
    Py_BEGIN_ALLOW_THREADS
    for (ptrdiff_t t = 0; t < a[LEVELS].shape[PICTURES]; t++) normalize_picture(a, t);
    avfeed_finish_stores();
    Py_END_ALLOW_THREADS
    return finish(a, 4, 1);
}

/* Views a[0] and a[1], which may differ in their channels alone. */
static int view_colours(PyObject *levels, PyObject *out, array *a) {
    return view(levels, a, "levels", "B", 0) && view(out, a + 1, "out", "B", WRITABLE) &&
           expect(has_shape(a + 1, a->shape[PICTURES], a[1].shape[CHANNELS], a->shape[ROWS], a->shape[COLUMNS]),
                  "out must be as large as the picture") &&
           expect((a[0].shape[CHANNELS] | 2) == 3 && (a[1].shape[CHANNELS] | 2) == 3, "expected 1 or 3 channels");
}

/* Image `t` of a[0] and of a[1]. Rows that follow each other without a gap in both are one long row. */
static void picture_pair(const array *a, ptrdiff_t t, avfeed_planes pair[2]) {
    ptrdiff_t height = a->shape[ROWS], width = a->shape[COLUMNS];
    if (a[0].strides[ROWS] == width && a[1].strides[ROWS] == width) width *= height, height = 1;
    for (int i = 0; i < 2; i++)
        pair[i] = (avfeed_planes){row_of(a + i, t, 0, 0), (int)a[i].shape[CHANNELS], height, width,
                                  a[i].strides[CHANNELS], a[i].strides[ROWS]};
}

static PyObject *jitter(PyObject *self, PyObject *args) {
    PyObject *levels, *out, *listed;
    if (!PyArg_ParseTuple(args, "OOO!", &levels, &out, &PyTuple_Type, &listed)) return NULL;
    avfeed_adjustment adjustments[AVFEED_ADJUSTMENTS];
    const Py_ssize_t steps = PyTuple_Size(listed);
    int ok = expect(steps <= AVFEED_ADJUSTMENTS, "too many adjustments");
    for (int i = 0; ok && i < steps; i++)
        ok = PyArg_Parse(PyTuple_GetItem(listed, i), "(if)", &adjustments[i].kind, &adjustments[i].factor);
    array a[2] = {0};
    if (!ok || !view_colours(levels, out, a) || !expect(same_shape(a, a + 1), "out must have the picture's channels"))
        return finish(a, 2, 0);
    Py_BEGIN_ALLOW_THREADS
    for (ptrdiff_t t = 0; t < a->shape[PICTURES]; t++) {
        avfeed_planes pair[2];
        picture_pair(a, t, pair);
        avfeed_jitter(pair, pair + 1, adjustments, (int)steps);
    }
    Py_END_ALLOW_THREADS
    return finish(a, 2, 1);
}

static PyObject *grey(PyObject *self, PyObject *args) {
    PyObject *levels, *out;
    if (!PyArg_ParseTuple(args, "OO", &levels, &out)) return NULL;
    array a[2] = {0};
    if (!view_colours(levels, out, a) || !expect(a->shape[CHANNELS] == 3, "levels must have three channels"))
        return finish(a, 2, 0);
    Py_BEGIN_ALLOW_THREADS
    for (ptrdiff_t t = 0; t < a->shape[PICTURES]; t++) {
        avfeed_planes pair[2];
        picture_pair(a, t, pair);
        avfeed_grey(pair, pair + 1);
    }
    Py_END_ALLOW_THREADS
    return finish(a, 2, 1);
}

/* A table of taps is one bytes object, which costs nothing to view: `count` of int32 first inputs, then `count` times
 * `width` of float32 weights. */
static PyObject *bicubic_taps(PyObject *self, PyObject *args) {
    int count, width, length, reverse;
    double scale, skipped;
    if (!PyArg_ParseTuple(args, "iiiddp", &count, &width, &length, &scale, &skipped, &reverse) ||
        !expect(count > 0 && width > 0 && width <= length, "the taps do not fit the axis"))
        return NULL;
    PyObject *table = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)count * ((Py_ssize_t)width + 1) * 4);
    if (!table) return NULL;
    int32_t *first = (int32_t *)PyBytes_AsString(table);
    if (!avfeed_bicubic_taps(first, (float *)(first + count), count, width, length, scale, skipped, reverse)) return table;
    Py_DecRef(table);
    return PyErr_NoMemory();
}

/* Views the tables that take the rows and the columns of `in` to those of `out`. */
static int view_taps(PyObject *const tables[2], const array *in, const array *out, avfeed_taps taps[2]) {
    int ok = 1;
    for (int i = 0; ok && i < 2; i++) {
        const ptrdiff_t count = out->shape[ROWS + i], size = PyBytes_Size(tables[i]);
        if (!(ok = count > 0 && size >= 8 * count && size % (4 * count) == 0)) break;
        const int32_t *first = (int32_t *)PyBytes_AsString(tables[i]);
        taps[i] = (avfeed_taps){first, (const float *)(first + count), count, size / (4 * count) - 1};
        ptrdiff_t reach;
        const ptrdiff_t start = avfeed_taps_reach(taps + i, &reach);
        ok = start >= 0 && start + reach <= in->shape[ROWS + i];
    }
    return expect(ok, "the taps do not fit the planes");
}

/* Only the part that the taps read is split into planes. */
static int resize_interleaved(const array *in, const array *out, const avfeed_taps taps[2]) {
    ptrdiff_t height, width;
    const ptrdiff_t top = avfeed_taps_reach(taps, &height), left = avfeed_taps_reach(taps + 1, &width);
    const size_t firsts = (size_t)(taps[0].count + taps[1].count), plane = (size_t)(height * width);
    int32_t *first = malloc(firsts * sizeof *first + 3 * plane), *next = first;
    if (!first) return 0;
    avfeed_taps moved[2] = {taps[0], taps[1]};
    for (int i = 0; i < 2; i++) {
        moved[i].first = next;
        for (ptrdiff_t x = 0; x < taps[i].count; x++) *next++ = taps[i].first[x] - (int32_t)(i ? left : top);
    }
    uint8_t *planes = (uint8_t *)next;
    for (ptrdiff_t row = 0; row < height; row++) {
        uint8_t *const red = planes + row * width, *const rgb[3] = {red, red + plane, red + 2 * plane};
        avfeed_split_row((uint8_t *)row_of(in, 0, 0, top + row) + 3 * left, rgb, width, 0);
    }
    int ok = 1;
    for (int c = 0; ok && c < 3; c++)
        ok = !avfeed_resize(planes + c * plane, width, row_of(out, c, 0, 0), out->strides[ROWS], moved, moved + 1);
    free(first);
    return ok;
}

static PyObject *resize(PyObject *self, PyObject *args) {
    PyObject *source, *target, *tables[2];
    if (!PyArg_ParseTuple(args, "OOSS", &source, &target, tables, tables + 1)) return NULL;
    array a[2] = {0}, *in = a, *out = a + 1;
    avfeed_taps taps[2];
    int ok = view(source, in, "planes", "B", NO_CHANNELS | ANY_STRIDES) &&
             view(target, out, "out", "B", NO_CHANNELS | WRITABLE) &&
             expect(in->shape[PICTURES] == out->shape[PICTURES], "out must have as many planes as the input") &&
             view_taps(tables, in, out, taps);
    const int interleaved = in->shape[PICTURES] == 3 && in->strides[PICTURES] == 1 && in->strides[COLUMNS] == 3;
    ok = ok && expect(interleaved || in->strides[COLUMNS] == 1 || in->shape[COLUMNS] == 1,
                      "planes must have contiguous rows, or be packed RGB");
    Py_BEGIN_ALLOW_THREADS
    if (interleaved) ok = ok && resize_interleaved(in, out, taps);
    for (ptrdiff_t i = 0; ok && !interleaved && i < in->shape[PICTURES]; i++)
        ok = !avfeed_resize(row_of(in, i, 0, 0), in->strides[ROWS], row_of(out, i, 0, 0), out->strides[ROWS], taps, taps + 1);
    Py_END_ALLOW_THREADS
    return finish(a, 2, ok);
}

static PyObject *resize_yuv(PyObject *self, PyObject *args) {
    PyObject *planes[3], *out, *tables[4];
    avfeed_factors f;
    if (!PyArg_ParseTuple(args, "OOOO(SSSS)(hhhhhh)", planes, planes + 1, planes + 2, &out, tables, tables + 1, tables + 2,
                          tables + 3, FACTORS_OF(f)))
        return NULL;
    array a[6] = {0}, *y = a + SOURCE, small[3];
    avfeed_taps taps[2][2];
    uint8_t *scratch = NULL;
    int ok = view_targets(a, out, Py_None, Py_None) && view_yuv(planes, y) &&
             expect(a[OUT].shape[PICTURES] == 1 && y->shape[PICTURES] == 1, "expected one frame") &&
             view_taps(tables, y, a + OUT, taps[0]) && view_taps(tables + 2, y + 1, a + OUT, taps[1]);
    const ptrdiff_t height = a[OUT].shape[ROWS], width = a[OUT].shape[COLUMNS];
    ok = ok && (scratch = malloc(3 * (size_t)(height * width)));
    Py_BEGIN_ALLOW_THREADS
    for (int i = 0; ok && i < 3; i++) {
        uint8_t *plane = scratch + i * height * width;
        small[i] = (array){.data = (char *)plane, .shape = {1, 1, height, width}, .strides = {0, 0, width, 1}};
        ok = !avfeed_resize(row_of(y + i, 0, 0, 0), y[i].strides[ROWS], plane, width, taps[i > 0], taps[i > 0] + 1);
    }
    ok = ok && convert(a, small, &f, 0, 0, 0);
    Py_END_ALLOW_THREADS
    free(scratch);
    return finish(a, 6, ok);
}

PyMethodDef avfeed_pixel_methods[] = {
    {"yuv_to_planes", yuv_to_planes, METH_VARARGS, "yuv_to_planes(y, u, v, out, masked, mask, factors)"},
    {"crop_yuv", crop_yuv, METH_VARARGS, "crop_yuv(y, u, v, out, top, left, flip, factors)"},
    {"rgb_to_planes", rgb_to_planes, METH_VARARGS, "rgb_to_planes(rgb, out, masked, mask)"},
    {"interleaved_to_planes", interleaved_to_planes, METH_VARARGS, "interleaved_to_planes(hwc, out, flip)"},
    {"normalize", normalize, METH_VARARGS, "normalize(levels, out, factors, table)"},
    {"jitter", jitter, METH_VARARGS, "jitter(levels, out, ((kind, factor), ...))"},
    {"grey", grey, METH_VARARGS, "grey(levels, out)"},
    {"bicubic_taps", bicubic_taps, METH_VARARGS, "bicubic_taps(count, width, length, scale, skipped, reverse)"},
    {"resize", resize, METH_VARARGS, "resize(planes, out, row_taps, column_taps)"},
    {"resize_yuv", resize_yuv, METH_VARARGS, "resize_yuv(y, u, v, out, (luma_rows, luma_columns, rows, columns), factors)"},
    {NULL},
};
