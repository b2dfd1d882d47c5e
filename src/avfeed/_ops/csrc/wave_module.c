/* A batch of waveforms in one call without the GIL: open, read, decode, crop, resample, normalise, pad and mask.
   waveform.py and block_masks.py have the NumPy twins. */
#include <Python.h>
#include <math.h>
#include <stdlib.h>

#include "common.h"
#include "wave_arrays.h"
#include "wave_clip.h"
#include "wave_masks.h"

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

/* What a clip holds on to while it is loaded. */
typedef struct {
    PyObject *path; /* The file's name as bytes, or else */
    Py_buffer memory;
} Held;

static int parse_clip(PyObject *tuple, Clip *clip, Held *held) {
    PyObject *where;
    Source *source = &clip->source;
    if (!PyArg_ParseTuple(tuple, "OLLLLK|ddi", &where, &source->start, &source->size, &clip->first, &clip->count,
                          &clip->crop_key, &clip->mean, &clip->variance, &source->headerless))
        return 0;
    if (!require(source->headerless == 0 || source->headerless == 2 || source->headerless == 4, "a sample has 2 or 4 bytes")) return 0;
    if (source->start < 0 || clip->first < 0 || clip->count < 0) return 1;
    if (PyUnicode_Check(where)) {
        if (PyUnicode_FSConverter(where, &held->path)) source->path = PyBytes_AsString(held->path);
        PyErr_Clear(); /* Python says what is wrong with the name. */
        return 1;
    }
    if (PyObject_GetBuffer(where, &held->memory, PyBUF_SIMPLE) < 0) return 0;
    if (source->size >= 0 && source->size <= held->memory.len - source->start) source->memory = held->memory.buf;
    return 1;
}

static int parse_cut(const double *numbers, Cut *cut) {
    for (int i = 0; i < 5; i++)
        if (!require(numbers[i] >= (i == 2 ? -1 : 0) && numbers[i] <= (i < 2 ? 0x1p62 : 0x1p20), "a cut is out of range")) return 0;
    *cut = (Cut){(int64_t)numbers[0], (int64_t)numbers[1], (int)numbers[2], (int64_t)numbers[3], (int64_t)numbers[4]};
    return require(cut->speed > 0 && cut->per > 0, "a speed must be positive");
}

typedef struct {
    Clip *clip;
    Batch *batch;
    Reader *reader;
} Load;

static void run_load(void *context) {
    Load *load = context;
    load->clip->outcome = load_clip(load->clip, load->batch, load->reader);
    if (was_modified(load->reader)) load->clip->outcome = FAILED;
}

static void load_all(Clip *clips, Py_ssize_t count, Batch *batch, Reader *reader) {
    /* Readahead costs a tenth more if a pack is already in the page cache, so it stops once the disk has long been idle. */
    static _Atomic unsigned idle_batches;
    long reads = disk_reads();
    for (Py_ssize_t i = 0; idle_batches < 32 && i < count; i++) readahead_crop(clips + i, batch);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!avfeed_read_mapped(run_load, &(Load){clips + i, batch, reader})) clips[i].outcome = FAILED;
        close_source(reader);
    }
    free_reader(reader);
    if (disk_reads() != reads)
        idle_batches = 0;
    else if (idle_batches < 32)
        idle_batches++;
}

/* The arrays of a batch. Each starts zeroed, and stays so if it is not given. */
typedef struct {
    Py_buffer audio, pcm, padding, scaling, cuts;
    Rows rows;
} Arrays;

/* Borrows None, or an array of `count` rows that are `width` wide, unless that is negative. */
static int borrow_optional(PyObject *array, Py_buffer *view, const char *code, Py_ssize_t count, Py_ssize_t width) {
    if (array == Py_None) return 1;
    return borrow_array(array, view, 2, code, 1) &&
           require(view->shape[0] == count && (width < 0 || view->shape[1] == width), "the clips do not fit the batch's arrays");
}

static void *row_of(const Py_buffer *view, Py_ssize_t row) { return view->buf ? (char *)view->buf + row * view->shape[1] * view->itemsize : NULL; }

static int place_clips(Clip *clips, Py_ssize_t count, const Batch *batch, const Arrays *arrays) {
    int fits = batch->max_samples >= 0 && batch->sample_rate > 0 && batch->channel >= AVFEED_ALL && !arrays->pcm.obj == !arrays->scaling.obj;
    fits &= arrays->audio.obj ? batch->channel != AVFEED_ALL : arrays->rows.count == count && !arrays->pcm.obj && !arrays->padding.obj;
    fits &= !batch->normalize || (batch->channel != AVFEED_ALL && !batch->resample);
    for (Py_ssize_t i = 0; fits && i < count; i++) {
        Row *row = &clips[i].row;
        if (arrays->audio.obj) {
            *row = (Row){row_of(&arrays->audio, i), 1, arrays->audio.shape[1], row_of(&arrays->pcm, i), row_of(&arrays->scaling, i),
                         row_of(&arrays->padding, i)};
        } else {
            const Py_buffer *view = arrays->rows.views + i;
            *row = (Row){view->buf, view->ndim == 2 ? view->shape[0] : 1, view->shape[view->ndim - 1]};
        }
        fits = batch->min_samples <= row->width;
        clips[i].cut = (Cut){0, INT64_MAX, -1, 1, 1};
        if (arrays->cuts.obj && !parse_cut(row_of(&arrays->cuts, i), &clips[i].cut)) return 0;
    }
    return require(fits, "the clips do not fit their rows");
}

static PyObject *report(const Clip *clips, Py_ssize_t count, const Batch *batch, double reading) {
    PyObject *totals = PyList_New(count), *lengths = PyList_New(count), *formats = PyDict_New(), *result = NULL;
    for (Py_ssize_t i = 0; totals && lengths && formats && i < count; i++) {
        const Facts *facts = &clips[i].facts;
        PyList_SetItem(totals, i, PyLong_FromLongLong(clips[i].outcome ? clips[i].outcome : facts->num_samples));
        PyList_SetItem(lengths, i, PyLong_FromLongLong(clips[i].length));
        if (clips[i].outcome || (facts->sample_rate == (uint32_t)batch->sample_rate && facts->channels == 1 && !facts->codec)) continue;
        PyObject *key = PyLong_FromSsize_t(i), *format = Py_BuildValue("IIz", facts->sample_rate, facts->channels, facts->codec);
        if (key && format) PyDict_SetItem(formats, key, format);
        Py_XDECREF(key);
        Py_XDECREF(format);
    }
    if (!PyErr_Occurred()) result = Py_BuildValue("OOOddd", totals, lengths, formats, reading, batch->converting, batch->resampling);
    Py_XDECREF(totals);
    Py_XDECREF(lengths);
    Py_XDECREF(formats);
    return result;
}

static PyObject *load_clips(PyObject *self, PyObject *args) {
    PyObject *list, *audio, *padding, *scaling, *masks, *pcm = Py_None, *cuts = Py_None, *result = NULL;
    Batch batch = {.channel = AVFEED_MEAN};
    Arrays arrays = {0};
    MaskJob job = {0};
    Reader reader = {.file = -1};
    if (!PyArg_ParseTuple(args, "O!ipLLOOOO|OOipp", &PyList_Type, &list, &batch.sample_rate, &batch.normalize, &batch.max_samples,
                          &batch.min_samples, &audio, &padding, &scaling, &masks, &pcm, &cuts, &batch.channel, &batch.resample,
                          &batch.is_read_soon))
        return NULL;
    Py_ssize_t count = PyList_Size(list);
    Clip *clips = calloc(count + 1, sizeof *clips + sizeof(Held));
    if (!clips) return PyErr_NoMemory();
    Held *held = (Held *)(clips + count + 1);
    int has_audio = PyList_Check(audio) ? borrow_rows(audio, &arrays.rows, batch.channel == AVFEED_ALL ? 2 : 1, "f", 1)
                                        : borrow_optional(audio, &arrays.audio, "f", count, -1);
    Py_ssize_t width = arrays.audio.obj ? arrays.audio.shape[1] : -1;
    if (!has_audio || !borrow_optional(pcm, &arrays.pcm, "h", count, width) || !borrow_optional(padding, &arrays.padding, "?", count, width) ||
        !borrow_optional(scaling, &arrays.scaling, "f", count, 2) || !borrow_optional(cuts, &arrays.cuts, "d", count, 5) ||
        !place_clips(clips, count, &batch, &arrays) || (masks != Py_None && !parse_mask_job(masks, &job)))
        goto done;
    int is_packed = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *clip = PyList_GetItem(list, i);
        if (clip != Py_None && !parse_clip(clip, clips + i, held + i)) goto done;
        is_packed |= clips[i].source.headerless && clips[i].source.memory;
    }
    if (is_packed) avfeed_watch_maps();
    Py_BEGIN_ALLOW_THREADS
    load_all(clips, count, &batch, &reader);
    double started = seconds_now();
    if (job.rows) run_mask_job(&job);
    batch.converting += seconds_now() - started;
    Py_END_ALLOW_THREADS
    result = report(clips, count, &batch, reader.reading);
done:
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_XDECREF(held[i].path);
        PyBuffer_Release(&held[i].memory);
    }
    free(clips);
    release_mask_job(&job);
    release_rows(&arrays.rows);
    PyBuffer_Release(&arrays.audio), PyBuffer_Release(&arrays.pcm), PyBuffer_Release(&arrays.padding);
    PyBuffer_Release(&arrays.scaling), PyBuffer_Release(&arrays.cuts);
    return result;
}

PyMethodDef avfeed_wave_methods[] = {
    {"wave_sums", wave_sums, METH_O, "The sum of a 1-D array of int16 or float32, and that of its squares."},
    {"block_masks", block_masks, METH_VARARGS, "block_masks(rows, length, on_grid, inverse, out): draw masks."},
    {"load_clips", load_clips, METH_VARARGS,
     "load_clips(clips, sample_rate, normalize, max_samples, min_samples, audio, padding, scaling, masks,\n"
     "           pcm=None, cuts=None, channel=-1, resample=False, is_read_soon=False)\n"
     "A clip is None or (path or buffer, byte start, byte size or -1, first sample, count, crop_key), followed by\n"
     "(mean, variance, bytes per sample) if the bytes are headerless. `audio` is [clips, width], or a list of rows.\n"
     "`cuts` is float64 [clips, 5]. wave_clip.h describes those and the other arguments.\n"
     "Returns (samples in each file, or why it is left to Python; each row's length; (rate, channels, codec) by position,\n"
     "of the files that are lossy or not mono at `sample_rate`; seconds reading; converting; resampling)."},
    {NULL},
};
