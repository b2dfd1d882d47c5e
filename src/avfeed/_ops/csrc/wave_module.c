/* A batch of waveforms in one call without the GIL: open, read, decode, crop, normalise, pad and mask.
   waveform.py and block_masks.py have the NumPy twins. */
#include <Python.h>
#include <math.h>
#include <stdlib.h>

#include "common.h"
#include "wave_arrays.h"
#include "wave_files.h"
#include "wave_masks.h"

typedef struct {
    double total, squares;
} Sums;

/* How many of `count` bytes lie before the next cache line. */
AVFEED_INLINE ptrdiff_t up_to_line(const void *at, ptrdiff_t count) {
    ptrdiff_t head = -(uintptr_t)at & 63;
    return head < count ? head : count;
}

#define LANES 4
#include "wave_rows.h"
#undef LANES
#ifdef AVFEED_X86
#define LANES 8
#include "wave_rows.h"
#undef LANES
#define WIDEST(name) (avfeed_avx2 ? name##_x8 : name##_x4)
#else
#define WIDEST(name) name##_x4
#endif

static Sums sum_floats(const float *samples, ptrdiff_t count) {
    double totals[8] = {0}, squares[8] = {0};
    ptrdiff_t i = 0;
    for (; i + 8 <= count; i += 8)
        for (int j = 0; j < 8; j++) totals[j] += samples[i + j], squares[j] += (double)samples[i + j] * samples[i + j];
    Sums sums = {0, 0};
    for (; i < count; i++) sums.total += samples[i], sums.squares += (double)samples[i] * samples[i];
    for (int j = 0; j < 8; j++) sums.total += totals[j], sums.squares += squares[j];
    return sums;
}

static PyObject *wave_sums(PyObject *self, PyObject *array) {
    Py_buffer view;
    Sums sums;
    char type = borrow_array(array, &view, 1, "fh", 0);
    if (!type) return NULL;
    Py_BEGIN_ALLOW_THREADS
    sums = type == 'h' ? WIDEST(sum_pcm)(view.buf, view.shape[0]) : sum_floats(view.buf, view.shape[0]);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&view);
    return Py_BuildValue("dd", sums.total, sums.squares);
}

/* ---- Masks ---- */

typedef struct {
    MaskRow *rows;
    MaskStyle style;
    Py_buffer out;
} MaskJob;

static int parse_mask_job(PyObject *args, MaskJob *job) {
    PyObject *rows, *out;
    MaskStyle *style = &job->style;
    if (!PyArg_ParseTuple(args, "O!ippO", &PyList_Type, &rows, &style->length, &style->on_grid, &style->inverse, &out) ||
        !borrow_array(out, &job->out, 3, "?", 1))
        return 0;
    Py_ssize_t count = job->out.shape[0];
    if (!(job->rows = calloc(count + 1, sizeof *job->rows))) return PyErr_NoMemory(), 0;
    int fits = PyList_Size(rows) == count && style->length > 0 && style->length < 1 << 30 && job->out.shape[2] < 1 << 30;
    for (Py_ssize_t i = 0; fits && i < count; i++) {
        MaskRow *row = job->rows + i;
        if (!PyArg_ParseTuple(PyList_GetItem(rows, i), "Kiiii", &row->key, &row->frames, &row->blocks, &row->grown, &row->final))
            return 0;
        fits = row->frames >= 0 && row->frames <= job->out.shape[2] && row->grown <= row->frames && row->final <= row->frames;
    }
    if (!fits) PyErr_SetString(PyExc_ValueError, "the masks do not fit their array");
    return fits;
}

static void run_mask_job(const MaskJob *job) {
    const Py_ssize_t *shape = job->out.shape;
    for (Py_ssize_t i = 0; i < shape[0]; i++)
        draw_masks((uint8_t *)job->out.buf + i * shape[1] * shape[2], shape[1], shape[2], job->rows[i], job->style);
}

static void release_mask_job(MaskJob *job) {
    free(job->rows);
    PyBuffer_Release(&job->out);
}

static PyObject *block_masks(PyObject *self, PyObject *args) {
    MaskJob job = {0};
    int parsed = parse_mask_job(args, &job);
    if (parsed) {
        Py_BEGIN_ALLOW_THREADS
        run_mask_job(&job);
        Py_END_ALLOW_THREADS
    }
    release_mask_job(&job);
    return parsed ? Py_NewRef(Py_None) : NULL;
}

/* ---- Clips ---- */

typedef struct {
    PyObject *path; /* The file's name as bytes, or else */
    Py_buffer memory;
    Source source;
    Py_buffer row;               /* Its own array, in a ragged batch. */
    long long first, count;      /* The item's span in the file. */
    unsigned long long crop_key; /* Random bits that choose the crop's start in the span. */
    double mean, variance;       /* Known for headerless samples. */
    long long total, length;     /* Results: samples in the file (-1: left to Python), and in the row. */
} Clip;

typedef struct {
    int sample_rate, normalize;
    long long max_samples, min_samples;
    Py_buffer audio, padding, scaling;
    double converting;
} Batch;

static int parse_clip(PyObject *tuple, Clip *clip) {
    PyObject *where;
    Source *source = &clip->source;
    if (!PyArg_ParseTuple(tuple, "OLLLLK|dd", &where, &source->start, &source->size, &clip->first, &clip->count,
                          &clip->crop_key, &clip->mean, &clip->variance))
        return 0;
    source->headerless = PyTuple_Size(tuple) > 6;
    if (source->start < 0 || clip->first < 0 || clip->count < 0) return 1;
    if (PyUnicode_Check(where)) {
        if (PyUnicode_FSConverter(where, &clip->path)) source->path = PyBytes_AsString(clip->path);
        PyErr_Clear(); /* Python says what is wrong with the name. */
        return 1;
    }
    if (PyObject_GetBuffer(where, &clip->memory, PyBUF_SIMPLE) < 0) return 0;
    if (source->size >= 0 && source->size <= clip->memory.len - source->start) source->memory = clip->memory.buf;
    return 1;
}

static int64_t crop_start(uint64_t crop_key, int64_t count, int64_t length) {
    return (int64_t)((unsigned __int128)crop_key * (uint64_t)(count - length + 1) >> 64);
}

static void readahead_crop(const Clip *clip, const Batch *batch) {
    Source source = clip->source;
    if (!source.headerless || !source.memory) return;
    int64_t total = source.size / 2, first = smaller(clip->first, total), count = smaller(clip->count, total - first);
    int64_t length = smaller(count, batch->max_samples);
    readahead_range(source.memory + source.start + 2 * (first + crop_start(clip->crop_key, count, length)), 2 * length);
}

static void load_clip(Clip *clip, Batch *batch, Py_ssize_t row, Reader *reader) {
    int64_t total = open_source(reader, clip->source, batch->sample_rate);
    if (total < 0) return;
    int ragged = !batch->audio.obj;
    int64_t width = ragged ? clip->row.shape[0] : batch->audio.shape[1];
    int64_t first = smaller(clip->first, total), count = smaller(clip->count, total - first);
    int64_t length = smaller(count, smaller(batch->max_samples, width));
    int64_t skipped = crop_start(clip->crop_key, count, length);
    int measure = batch->normalize && !clip->source.headerless;
    const Pcm *samples = measure ? read_samples(reader, first, count) : read_samples(reader, first + skipped, length);
    if (!samples) return;

    double started = seconds_now(), mean = clip->mean, variance = clip->variance;
    if (measure) {
        Sums sums = WIDEST(sum_pcm)(samples, count);
        mean = sums.total / 32768 / count;
        volatile double square = mean * mean; /* Rounded on its own, as in Python. */
        variance = fmax(sums.squares / 32768 / 32768 / count - square, 0);
        samples += skipped;
    }
    float shift = batch->normalize ? (float)(mean * 32768) : 0;
    float scale = (float)((batch->normalize ? 1 / sqrt(variance + 1e-5) : 1) / 32768);
    Py_ssize_t bytes = ragged ? clip->row.itemsize : batch->audio.itemsize;
    uint8_t *out = ragged ? clip->row.buf : (uint8_t *)batch->audio.buf + row * width * bytes;
    if (batch->scaling.buf) {
        memcpy(out, samples, length * bytes);
        memcpy((float *)batch->scaling.buf + 2 * row, (float[]){shift, scale}, 2 * sizeof(float));
    } else {
        WIDEST(scale_pcm)(samples, length, shift, scale, (float *)out);
    }
    WIDEST(fill_bytes)(out + length * bytes, (width - length) * bytes, 0);
    clip->total = total;
    clip->length = length = length < batch->min_samples ? batch->min_samples : length;
    if (batch->padding.buf) {
        uint8_t *padding = (uint8_t *)batch->padding.buf + row * width;
        WIDEST(fill_bytes)(padding, length, 0);
        WIDEST(fill_bytes)(padding + length, width - length, 1);
    }
    batch->converting += seconds_now() - started;
}

static void load_all(Clip *clips, Py_ssize_t count, Batch *batch, Reader *reader) {
    /* Readahead costs a tenth more if a pack is already in the page cache, so it stops once the disk has long been idle. */
    static _Atomic unsigned idle_batches;
    long reads = disk_reads();
    for (Py_ssize_t i = 0; idle_batches < 32 && i < count; i++) readahead_crop(clips + i, batch);
    for (Py_ssize_t i = 0; i < count; i++) {
        load_clip(clips + i, batch, i, reader);
        close_source(reader);
    }
    free_reader(reader);
    if (disk_reads() != reads)
        idle_batches = 0;
    else if (idle_batches < 32)
        idle_batches++;
}

static int borrow_batch(Batch *batch, Py_ssize_t count, PyObject *audio, PyObject *padding, PyObject *scaling) {
    if (!borrow_array(audio, &batch->audio, 2, scaling == Py_None ? "f" : "h", 1)) return 0;
    Py_ssize_t width = batch->audio.shape[1];
    int fits = batch->audio.shape[0] == count && batch->max_samples >= 0 && batch->min_samples <= width;
    if (padding != Py_None) {
        if (!borrow_array(padding, &batch->padding, 2, "?", 1)) return 0;
        fits &= batch->padding.shape[0] == count && batch->padding.shape[1] == width;
    }
    if (scaling != Py_None) {
        if (!borrow_array(scaling, &batch->scaling, 2, "f", 1)) return 0;
        fits &= batch->scaling.shape[0] == count && batch->scaling.shape[1] == 2;
    }
    if (!fits) PyErr_SetString(PyExc_ValueError, "the clips do not fit the batch's arrays");
    return fits;
}

static int borrow_rows(Clip *clips, Py_ssize_t count, const Batch *batch, PyObject *rows) {
    int fits = PyList_Size(rows) == count && batch->max_samples >= 0;
    for (Py_ssize_t i = 0; fits && i < count; i++) {
        if (!borrow_array(PyList_GetItem(rows, i), &clips[i].row, 1, "f", 1)) return 0;
        fits = batch->min_samples <= clips[i].row.shape[0];
    }
    if (!fits) PyErr_SetString(PyExc_ValueError, "the clips do not fit their rows");
    return fits;
}

static PyObject *report(const Clip *clips, Py_ssize_t count, double reading, double converting) {
    PyObject *totals = PyList_New(count), *lengths = PyList_New(count), *result = NULL;
    for (Py_ssize_t i = 0; totals && lengths && i < count; i++) {
        PyList_SetItem(totals, i, PyLong_FromLongLong(clips[i].total));
        PyList_SetItem(lengths, i, PyLong_FromLongLong(clips[i].length));
    }
    if (!PyErr_Occurred()) result = Py_BuildValue("OOdd", totals, lengths, reading, converting);
    Py_XDECREF(totals);
    Py_XDECREF(lengths);
    return result;
}

static PyObject *load_clips(PyObject *self, PyObject *args) {
    PyObject *list, *audio, *padding, *scaling, *masks, *result = NULL;
    Batch batch = {0};
    MaskJob job = {0};
    Reader reader = {.file = -1};
    if (!PyArg_ParseTuple(args, "O!ipLLOOOO", &PyList_Type, &list, &batch.sample_rate, &batch.normalize, &batch.max_samples,
                          &batch.min_samples, &audio, &padding, &scaling, &masks))
        return NULL;
    Py_ssize_t count = PyList_Size(list);
    Clip *clips = calloc(count + 1, sizeof *clips);
    if (!clips) return PyErr_NoMemory();
    int ragged = PyList_Check(audio) && padding == Py_None && scaling == Py_None;
    if (!(ragged ? borrow_rows(clips, count, &batch, audio) : borrow_batch(&batch, count, audio, padding, scaling))) goto done;
    if (masks != Py_None && !parse_mask_job(masks, &job)) goto done;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *clip = PyList_GetItem(list, i);
        clips[i].total = -1;
        if (clip != Py_None && !parse_clip(clip, clips + i)) goto done;
    }
    Py_BEGIN_ALLOW_THREADS
    load_all(clips, count, &batch, &reader);
    double started = seconds_now();
    if (job.rows) run_mask_job(&job);
    batch.converting += seconds_now() - started;
    Py_END_ALLOW_THREADS
    result = report(clips, count, reader.reading, batch.converting);
done:
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_XDECREF(clips[i].path);
        PyBuffer_Release(&clips[i].memory), PyBuffer_Release(&clips[i].row);
    }
    free(clips);
    release_mask_job(&job);
    PyBuffer_Release(&batch.audio), PyBuffer_Release(&batch.padding), PyBuffer_Release(&batch.scaling);
    return result;
}

PyMethodDef avfeed_wave_methods[] = {
    {"wave_sums", wave_sums, METH_O, "The sum of a 1-D array of int16 or float32, and that of its squares."},
    {"block_masks", block_masks, METH_VARARGS, "block_masks(rows, length, on_grid, inverse, out): draw masks."},
    {"load_clips", load_clips, METH_VARARGS,
     "load_clips(clips, sample_rate, normalize, max_samples, min_samples, audio, padding, scaling, masks)\n"
     "A clip is None or (path or buffer, byte start, byte size or -1, first sample, count, crop_key), followed by\n"
     "(mean, variance) if the bytes are headerless 16-bit samples. With `scaling`, `audio` is int16 and left unscaled.\n"
     "Without `padding` and `scaling`, `audio` may be a list with an array for each row.\n"
     "Returns (samples in each file, or -1 if it is left to Python; each row's length; seconds reading; converting)."},
    {NULL},
};
