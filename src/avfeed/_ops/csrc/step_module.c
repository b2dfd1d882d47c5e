/* Python bindings of the audio steps. Each takes the rows of many samples, and releases the GIL once for all. */
#include <Python.h>

#include "augment.h"
#include "resample.h"
#include "spectrogram.h"
#include "wave_arrays.h"

/* What one call borrows. It starts zeroed. */
typedef struct {
    Rows rows, others;
    Py_buffer numbers, tables[4];
    avfeed_scratch scratch;
    int failed; /* for lack of memory */
} Call;

/* Borrows the rows, a further array for each unless `others` is NULL, and float64 [rows, width] unless `numbers` is. */
static int begin(Call *call, PyObject *rows, int ndim, const char *codes, int writable, PyObject *others, int other_ndim,
                 const char *other_codes, PyObject *numbers, int width) {
    if (!borrow_rows(rows, &call->rows, ndim, codes, writable)) return 0;
    if (others && !borrow_rows(others, &call->others, other_ndim, other_codes, !writable)) return 0;
    if (numbers && !borrow_array(numbers, &call->numbers, 2, "d", 1)) return 0;
    int fits = !others || call->others.count == call->rows.count;
    fits &= !numbers || (call->numbers.shape[0] == call->rows.count && call->numbers.shape[1] == width);
    return require(fits, "the arguments must have an entry for each row");
}

static PyObject *end(Call *call) {
    release_rows(&call->rows), release_rows(&call->others);
    PyBuffer_Release(&call->numbers);
    for (int i = 0; i < 4; i++) PyBuffer_Release(call->tables + i);
    free(call->scratch.memory);
    if (call->failed) PyErr_NoMemory();
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static double *numbers_of(const Call *call, Py_ssize_t row) { return (double *)call->numbers.buf + row * call->numbers.shape[1]; }

static avfeed_wave wave_of(const Py_buffer *view) { return (avfeed_wave){view->buf, view->shape[0], view->shape[1]}; }

#define EACH_ROW(call, ...)                                                          \
    do {                                                                             \
        Py_BEGIN_ALLOW_THREADS                                                       \
        for (Py_ssize_t i = 0; i < call.rows.count && !call.failed; i++) {           \
            const Py_buffer *row = call.rows.views + i;                              \
            __VA_ARGS__;                                                             \
        }                                                                            \
        Py_END_ALLOW_THREADS                                                         \
    } while (0)

static int parse_analysis(PyObject *tuple, Call *call, avfeed_analysis *a) {
    PyObject *window, *bands, *weights, *dct;
    Py_buffer *tables = call->tables;
    if (!PyArg_ParseTuple(tuple, "iiiipfffffffOOOO", &a->fft_size, &a->hop, &a->lead, &a->pad_mode, &a->remove_dc, &a->preemphasis,
                          &a->power, &a->epsilon, &a->floor, &a->log_scale, &a->log_shift, &a->range, &window, &bands, &weights, &dct) ||
        !borrow_array(window, tables, 1, "f", 0) || !borrow_array(bands, tables + 1, 2, "i", 0) ||
        !borrow_array(weights, tables + 2, 1, "f", 0) || (dct != Py_None && !borrow_array(dct, tables + 3, 2, "f", 0)))
        return 0;
    a->window = tables[0].buf, a->bands = tables[1].buf, a->weights = tables[2].buf, a->dct = tables[3].buf;
    a->frame_size = (int)tables[0].shape[0], a->num_mels = (int)tables[1].shape[0];
    a->num_bins = a->dct ? (int)tables[3].shape[0] : a->num_mels;
    int fits = a->frame_size > 0 && a->frame_size <= a->fft_size && a->hop > 0 && a->hop <= AVFEED_FFT_MAX_SIZE && a->num_bins > 0;
    fits &= tables[1].shape[1] == 2 && (!a->dct || tables[3].shape[1] == a->num_mels);
    Py_ssize_t total = 0;
    for (int m = 0; fits && m < a->num_mels; total += a->bands[m++][1])
        fits = a->bands[m][0] >= 0 && a->bands[m][1] >= 0 && a->bands[m][1] <= a->fft_size / 2 + 1 - a->bands[m][0];
    return require(fits && total == tables[2].shape[0], "the window and the filters do not fit the FFT");
}

static PyObject *spectrograms(PyObject *self, PyObject *args) {
    PyObject *fields, *waves, *outs, *numbers;
    int bins_first;
    Call call = {0};
    avfeed_analysis analysis;
    if (!PyArg_ParseTuple(args, "O!OOOp", &PyTuple_Type, &fields, &waves, &outs, &numbers, &bins_first) ||
        !parse_analysis(fields, &call, &analysis) || !begin(&call, waves, 1, "fh", 0, outs, 2, "f", numbers, 2))
        return end(&call);
    for (Py_ssize_t i = 0; i < call.rows.count; i++) {
        const Py_ssize_t *shape = call.others.views[i].shape;
        int fits = shape[!bins_first] == analysis.num_bins && (!bins_first || (shape[1] % 8 == 0 && !analysis.dct));
        fits &= numbers_of(&call, i)[0] >= call.rows.views[i].shape[0] && numbers_of(&call, i)[1] >= 0;
        if (!require(fits, "a spectrogram does not fit its array")) return end(&call);
    }
    EACH_ROW(call, {
        const Py_buffer *out = call.others.views + i;
        const double *sizes = numbers_of(&call, i);
        avfeed_spectrogram_job job = {row->buf, row->itemsize == 2, row->shape[0], (int64_t)sizes[0], (int64_t)sizes[1],
                                      out->buf, out->shape[bins_first], bins_first};
        call.failed = !avfeed_spectrogram(&analysis, job, &call.scratch);
    });
    return end(&call);
}

static PyObject *fft_takes(PyObject *self, PyObject *size) {
    long long value = PyLong_AsLongLong(size);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(avfeed_fft_takes(value));
}

int avfeed_measure_gains(int64_t size_in, int64_t size_out, float *gains, int count) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("avfeed._ops.resample");
    PyObject *bytes = module ? PyObject_CallMethod(module, "block_gains", "LL", (long long)size_in, (long long)size_out) : NULL;
    int measured = bytes && PyBytes_Size(bytes) >= count * (Py_ssize_t)sizeof *gains;
    if (measured) memcpy(gains, PyBytes_AsString(bytes), count * sizeof *gains);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt(); /* It is raised again once the kernel returns. */
    PyErr_Clear();
    Py_XDECREF(module);
    Py_XDECREF(bytes);
    PyGILState_Release(state);
    return measured;
}

static PyObject *resample(PyObject *self, PyObject *args) {
    PyObject *waves, *outs;
    long long first, from_rate, to_rate, start;
    Call call = {0};
    if (!PyArg_ParseTuple(args, "OLLLLO", &waves, &first, &from_rate, &to_rate, &start, &outs)) return NULL;
    if (!require(from_rate > 0 && to_rate > 0 && start >= 0, "a rate or a position is out of range")) return NULL;
    const avfeed_resampler *resampler = avfeed_resampler_for(from_rate, to_rate);
    if (!resampler) return Py_NewRef(Py_False);
    if (begin(&call, waves, 1, "f", 0, outs, 1, "f", NULL, 0))
        EACH_ROW(call, call.failed = !avfeed_resample(resampler, row->buf, first, row->shape[0], call.others.views[i].buf, start,
                                                      call.others.views[i].shape[0], &call.scratch));
    PyObject *none = end(&call);
    Py_XDECREF(none);
    return none ? Py_NewRef(Py_True) : NULL;
}

static PyObject *scale_waves(PyObject *self, PyObject *args) {
    PyObject *waves, *gains;
    Call call = {0};
    if (PyArg_ParseTuple(args, "OO", &waves, &gains) && begin(&call, waves, 2, "f", 1, NULL, 0, NULL, gains, 1))
        EACH_ROW(call, avfeed_scale(row->buf, row->len / 4, (float)*numbers_of(&call, i)));
    return end(&call);
}

static PyObject *wave_peaks(PyObject *self, PyObject *args) {
    PyObject *waves, *peaks;
    Call call = {0};
    if (PyArg_ParseTuple(args, "OO", &waves, &peaks) && begin(&call, waves, 2, "f", 0, NULL, 0, NULL, peaks, 1))
        EACH_ROW(call, *numbers_of(&call, i) = avfeed_peak(row->buf, row->len / 4));
    return end(&call);
}

static PyObject *filtered_energies(PyObject *self, PyObject *args) {
    PyObject *waves, *outs, *biquads, *stops;
    Call call = {0};
    Py_buffer *tables = call.tables;
    if (!PyArg_ParseTuple(args, "OOOO", &waves, &biquads, &stops, &outs) || !begin(&call, waves, 2, "f", 0, outs, 1, "d", NULL, 0) ||
        !borrow_array(biquads, tables, 2, "d", 0) || !borrow_array(stops, tables + 1, 1, "lq", 0))
        return end(&call);
    int fits = tables[0].len == 10 * sizeof(double) && tables[1].itemsize == 8;
    for (Py_ssize_t i = 0; i < call.rows.count; i++) fits &= call.others.views[i].shape[0] <= tables[1].shape[0];
    if (require(fits, "expected two biquads, and the end of each hop"))
        EACH_ROW(call, avfeed_filtered_energies(wave_of(row), tables[0].buf, tables[1].buf, call.others.views[i].shape[0],
                                                call.others.views[i].buf));
    return end(&call);
}

static PyObject *add_noises(PyObject *self, PyObject *args) {
    PyObject *waves, *noises, *numbers;
    Call call = {0};
    if (PyArg_ParseTuple(args, "OOO", &waves, &noises, &numbers) && begin(&call, waves, 2, "f", 1, noises, 1, "f", numbers, 3))
        EACH_ROW(call, {
            const Py_buffer *noise = call.others.views + i;
            double *own = numbers_of(&call, i);
            int is_within = own[1] >= 0 && own[1] < noise->shape[0];
            own[0] = is_within && avfeed_add_noise(wave_of(row), noise->buf, noise->shape[0], (int64_t)own[1], own[2]);
        });
    return end(&call);
}

static PyObject *reverberate(PyObject *self, PyObject *args) {
    PyObject *waves, *responses, *applied;
    Call call = {0};
    if (PyArg_ParseTuple(args, "OOO", &waves, &responses, &applied) && begin(&call, waves, 2, "f", 1, responses, 1, "f", applied, 1))
        EACH_ROW(call, {
            int outcome = avfeed_reverberate(wave_of(row), call.others.views[i].buf, call.others.views[i].shape[0], &call.scratch);
            *numbers_of(&call, i) = outcome, call.failed = outcome == AVFEED_NO_MEMORY;
        });
    return end(&call);
}

static PyObject *spec_augment(PyObject *self, PyObject *args) {
    PyObject *features, *boxes, *warps;
    Call call = {0};
    if (!PyArg_ParseTuple(args, "OOO", &features, &warps, &boxes) || !begin(&call, features, 2, "f", 1, boxes, 2, "i", warps, 2))
        return end(&call);
    int fits = 1;
    for (Py_ssize_t i = 0; i < call.rows.count; i++) {
        const double *warp = numbers_of(&call, i), frames = (double)call.rows.views[i].shape[0];
        fits &= warp[0] == warp[1] || (warp[0] >= 1 && warp[0] < frames && warp[1] >= 1 && warp[1] < frames);
        fits &= call.others.views[i].shape[1] == 4;
    }
    if (require(fits, "a warp or a mask does not fit its features"))
        EACH_ROW(call, {
            const double *warp = numbers_of(&call, i);
            int64_t frames = row->shape[0], bins = row->shape[1];
            call.failed = warp[0] != warp[1] && !avfeed_time_warp(row->buf, frames, bins, (int64_t)warp[0], (int64_t)warp[1], &call.scratch);
            avfeed_mask(row->buf, frames, bins, call.others.views[i].buf, call.others.views[i].shape[0]);
        });
    return end(&call);
}

static PyObject *copy_padded(PyObject *self, PyObject *args) {
    PyObject *rows, *outs;
    float padding;
    Call call = {0};
    if (!PyArg_ParseTuple(args, "OOf", &rows, &outs, &padding) || !begin(&call, rows, 1, "f", 0, outs, 1, "f", NULL, 0)) return end(&call);
    int fits = 1;
    for (Py_ssize_t i = 0; i < call.rows.count; i++) fits &= call.rows.views[i].len <= call.others.views[i].len;
    if (require(fits, "a row is longer than its place"))
        EACH_ROW(call, {
            float *out = memcpy(call.others.views[i].buf, row->buf, row->len);
            for (Py_ssize_t at = row->shape[0], width = call.others.views[i].shape[0]; at < width; at++) out[at] = padding;
        });
    return end(&call);
}

PyMethodDef avfeed_step_methods[] = {
    {"spectrograms", spectrograms, METH_VARARGS, "(analysis, waves, outs, [rows, (extent, active frames)], bins_first)"},
    {"fft_takes", fft_takes, METH_O, "Whether the FFT has a plan for this size."},
    {"resample", resample, METH_VARARGS, "(waves, their first sample, from_rate, to_rate, first output sample, outs) -> whether it takes the ratio"},
    {"scale_waves", scale_waves, METH_VARARGS, "(waves, [rows, (gain)])"},
    {"wave_peaks", wave_peaks, METH_VARARGS, "(waves, [rows, (out: the largest magnitude)])"},
    {"filtered_energies", filtered_energies, METH_VARARGS, "(waves, biquads, the end of each hop, outs)"},
    {"add_noises", add_noises, METH_VARARGS, "(waves, noises, [rows, (out: applied, offset, snr)])"},
    {"reverberate", reverberate, METH_VARARGS, "(waves, responses, [rows, (out: applied)])"},
    {"spec_augment", spec_augment, METH_VARARGS, "(features, [rows, (centre, warped)], boxes)"},
    {"copy_padded", copy_padded, METH_VARARGS, "(rows, outs, padding): copy each row to the start of its out, and pad that."},
    {NULL},
};
