/* Python bindings of the WAV and FLAC decoders. */
#include "source_binding.h" /* Python.h must come first. */

#include "flac.h"
#include "wav.h"

static PyObject *wav_parse(PyObject *self, PyObject *args) {
    file f;
    avfeed_wav wav;
    if (!PyArg_ParseTuple(args, "O&", convert_file, &f)) return NULL;
    if (!avfeed_wav_parse(&f.source, &wav)) return declined();
    return Py_BuildValue("IIIIKKi", wav.sample_rate, wav.channels, wav.encoding, wav.bits,
                         (unsigned long long)wav.data_offset, (unsigned long long)wav.num_samples, wav.flawed);
}

static PyObject *flac_parse(PyObject *self, PyObject *args) {
    file f;
    avfeed_flac flac;
    if (!PyArg_ParseTuple(args, "O&", convert_file, &f)) return NULL;
    if (!avfeed_flac_parse(&f.source, &flac)) return declined();
    return Py_BuildValue("IIIK", flac.sample_rate, flac.channels, flac.bits, (unsigned long long)flac.num_samples);
}

static PyObject *flac_decode(PyObject *self, PyObject *args) {
    file f;
    avfeed_flac flac;
    unsigned long long start;
    Py_buffer out;
    int ok;
    if (!PyArg_ParseTuple(args, "O&Kw*", convert_file, &f, &start, &out)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    ok = avfeed_flac_parse(&f.source, &flac) &&
         avfeed_flac_decode(&f.source, &flac, start, (size_t)out.len / 2, out.buf);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(ok);
}

static int fill_floats(const avfeed_source *source, uint64_t start, int channel, float *out, size_t size) {
    avfeed_wav wav;
    avfeed_flac flac;
    int is_flac = avfeed_flac_parse(source, &flac);
    if (!is_flac && !avfeed_wav_parse(source, &wav)) return 0;
    size_t rows = channel != AVFEED_ALL ? 1 : is_flac ? flac.channels : wav.channels, count = size / rows;
    if (size % rows) return 0;
    avfeed_sink sink = {out, count, channel};
    return is_flac ? avfeed_flac_decode_floats(source, &flac, start, count, sink)
                   : avfeed_wav_decode_floats(source, &wav, start, count, sink);
}

static PyObject *decode_floats(PyObject *self, PyObject *args) {
    file f;
    unsigned long long start;
    Py_buffer out;
    int ok, channel = AVFEED_ALL;
    if (!PyArg_ParseTuple(args, "O&Kw*|i", convert_file, &f, &start, &out, &channel)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    ok = fill_floats(&f.source, start, channel, out.buf, (size_t)out.len / sizeof(float));
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(ok);
}

PyMethodDef avfeed_flac_methods[] = {
    {"wav_parse", wav_parse, METH_VARARGS, "(file) -> (rate, channels, encoding, bits, offset, samples, flawed), or None."},
    {"flac_parse", flac_parse, METH_VARARGS, "(file) -> (rate, channels, bits, samples), or None if not for this decoder."},
    {"flac_decode", flac_decode, METH_VARARGS, "(file, start, out: int16[N]) -> whether `out` was filled."},
    {"decode_floats", decode_floats, METH_VARARGS,
     "(file, start, out: float32[C, N]) -> whether `out` was filled from a FLAC or WAV file. With a fourth "
     "argument, the number of a channel or -1 for their mean, `out` is float32[N]."},
    {NULL},
};
