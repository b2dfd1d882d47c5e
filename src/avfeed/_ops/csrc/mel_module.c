/* Whisper's log-mel spectrogram. log_mel.py has the NumPy twin and makes the filters. */
#include <Python.h>
#include <math.h>
#include <stdlib.h>

#include "common.h"
#include "wave_arrays.h"

enum { N_FFT = 400, HOP = 160, BINS = 201, FRAMES = 3000, SAMPLES = FRAMES * HOP, MAX_PITCH = FRAMES + 24 };
#define SILENCE -1.5f /* On the output's scale: a power of 1e-10, */
#define RANGE 2.0f    /* and 80 dB. */
#define SPAN(frames) (((frames) - 1) * HOP + N_FFT)

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif

typedef struct {
    const void *samples;
    int size, is_pcm;
} Wave;

typedef struct {
    const int32_t (*bands)[2]; /* First bin, number of bins. */
    const float *weights;
    int count;
} Filters;

static struct {
    int ready;
    float window[N_FFT], turns[17][2];
    uint16_t places[N_FFT], bins[9][25];
} tables;

/* Called with the GIL held, so only once. */
static void make_tables(void) {
    const double circle = 6.283185307179586;
    for (int n = 0; n < N_FFT; n++) {
        tables.window[n] = (float)(0.5 - 0.5 * cos(circle * n / N_FFT));
        tables.places[(25 * (n % 16) + 16 * (n / 16)) % N_FFT] = (uint16_t)n;
        if (n % 16 <= 8) tables.bins[n % 16][n % 25] = (uint16_t)(n < BINS ? n : N_FFT - n);
    }
    for (int i = 0; i < 17; i++) {
        tables.turns[i][0] = (float)cos(circle * i / 25);
        tables.turns[i][1] = (float)-sin(circle * i / 25);
    }
    tables.ready = 1;
}

/* Copies from the wave as if it were zero-padded to 30 s and then reflected at both ends. */
static void copy_with_padding(Wave wave, int first, int count, float *out) {
    for (int i = 0; i < count; i++) {
        int at = abs(first + i);
        if (at >= SAMPLES) at = 2 * (SAMPLES - 1) - at;
        if (at >= wave.size)
            out[i] = 0;
        else
            out[i] = wave.is_pcm ? ((const int16_t *)wave.samples)[at] * (1.0f / 32768) : ((const float *)wave.samples)[at];
    }
}

#define LANES 4
#include "mel_frames.h"
#undef LANES
#ifdef AVFEED_X86
#define LANES 8
#include "mel_frames.h"
#undef LANES
#endif

static int filters_fit(Filters filters, const Py_buffer *bands, const Py_buffer *weights) {
    if (bands->shape[0] != filters.count || bands->shape[1] != 2) return 0;
    Py_ssize_t total = 0;
    for (int m = 0; m < filters.count; m++) {
        int first = filters.bands[m][0], count = filters.bands[m][1];
        if (first < 0 || count < 0 || count > BINS - first) return 0;
        total += count;
    }
    return total == weights->shape[0];
}

static PyObject *log_mels(PyObject *self, PyObject *args) {
    PyObject *list, *bands_array, *weights_array, *out_array, *result = NULL;
    if (!PyArg_ParseTuple(args, "O!OOO", &PyList_Type, &list, &bands_array, &weights_array, &out_array)) return NULL;
    Py_ssize_t count = PyList_Size(list);
    Py_buffer bands = {0}, weights = {0}, out = {0}, *waves = calloc(count + 1, sizeof *waves);
    char *memory = NULL;
    if (!waves) return PyErr_NoMemory();
    if (!borrow_array(bands_array, &bands, 2, "i", 0) || !borrow_array(weights_array, &weights, 1, "f", 0) ||
        !borrow_array(out_array, &out, 3, "f", 1))
        goto done;
    Filters filters = {bands.buf, weights.buf, (int)out.shape[1]};
    int fits = out.shape[0] == count && out.shape[2] == FRAMES && filters_fit(filters, &bands, &weights);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!borrow_array(PyList_GetItem(list, i), waves + i, 1, "fh", 0)) goto done;
        fits &= waves[i].shape[0] <= SAMPLES;
    }
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "expected waves of at most 30 s, and an output of [waves, filters, 3000]");
        goto done;
    }
    if (!(memory = malloc((size_t)filters.count * MAX_PITCH * sizeof(float) + 64))) {
        PyErr_NoMemory();
        goto done;
    }
    if (!tables.ready) make_tables();
    void (*log_mel)(Wave, Filters, float *, float *) = log_mel_x4;
#ifdef AVFEED_X86
    if (avfeed_avx2) log_mel = log_mel_x8;
#endif
    float *scratch = (float *)(memory + (-(uintptr_t)memory & 63));
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) {
        Wave wave = {waves[i].buf, (int)waves[i].shape[0], waves[i].itemsize == 2};
        log_mel(wave, filters, scratch, (float *)out.buf + i * filters.count * FRAMES);
    }
    Py_END_ALLOW_THREADS
    result = Py_NewRef(Py_None);
done:
    for (Py_ssize_t i = 0; i < count; i++) PyBuffer_Release(waves + i);
    PyBuffer_Release(&bands), PyBuffer_Release(&weights), PyBuffer_Release(&out);
    free(waves), free(memory);
    return result;
}

PyMethodDef avfeed_mel_methods[] = {
    {"log_mels", log_mels, METH_VARARGS, "log_mels(waves, bands, weights, out): Whisper's log-mel of each wave."},
    {NULL},
};
