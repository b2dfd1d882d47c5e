/* Python bindings of the MP3, Opus and AAC readers. A set of codecs has bit 0 for MP3, 1 for Opus and 2 for AAC. */
#include "source_binding.h"

#include "lossy.h"

static PyObject *lossy_bind(PyObject *self, PyObject *args) {
    PyObject *path;
    if (!PyArg_ParseTuple(args, "S", &path)) return NULL;
    return PyLong_FromLong(avfeed_bind_decoders(PyBytes_AsString(path)));
}

static PyObject *lossy_enable(PyObject *self, PyObject *args) {
    avfeed_lossy_support support;
    if (!PyArg_ParseTuple(args, "(Ip)", &support.codecs, &support.drops_padding)) return NULL;
    avfeed_lossy_enable(support);
    return Py_NewRef(Py_None);
}

static PyObject *table_bytes(const avfeed_audio_index *index) {
    size_t size = index->packets * sizeof *index->table;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, AVFEED_COLUMNS * size);
    for (int column = 0; bytes && column < AVFEED_COLUMNS; column++)
        memcpy(PyBytes_AsString(bytes) + column * size, index_column(index, column), size);
    return bytes;
}

static PyObject *lossy_index(PyObject *self, PyObject *args) {
    file f;
    avfeed_lossy_support support;
    avfeed_lossy lossy;
    int ok;
    if (!PyArg_ParseTuple(args, "O&(Ip)", convert_file, &f, &support.codecs, &support.drops_padding)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    ok = avfeed_lossy_open_with(&f.source, support, &lossy);
    Py_END_ALLOW_THREADS
    if (!ok) return declined();
    const avfeed_audio_index *index = &lossy.packets.index;
    PyObject *fields = Py_BuildValue(
        "sIIsNLLLNN", lossy.codec, lossy.sample_rate, lossy.channels, index->format.layout,
        PyBytes_FromStringAndSize((const char *)index->format.extradata, index->format.extradata_size),
        (long long)index->start, (long long)lossy.num_samples, (long long)index->preroll, table_bytes(index),
        PyBytes_FromStringAndSize((const char *)index->spill, index->spill_size));
    avfeed_lossy_close(&lossy);
    return fields;
}

/* The sink that is all of `out`, and its samples in each channel. */
static avfeed_sink whole_sink(Py_buffer out, int channel, uint32_t channels, size_t *count) {
    *count = (size_t)out.len / sizeof(float) / (channel == AVFEED_ALL && channels ? channels : 1);
    return (avfeed_sink){out.buf, *count, channel};
}

static int set_format(avfeed_audio_format *format, const char *codec, PyObject *extradata) {
    format->codec = 0;
    while (format->codec < AVFEED_CODECS && strcmp(codec, avfeed_codec_names[format->codec])) format->codec++;
    format->extradata_size = (size_t)PyBytes_Size(extradata);
    if (format->codec == AVFEED_CODECS || format->extradata_size > sizeof format->extradata) return 0;
    memcpy(format->extradata, PyBytes_AsString(extradata), format->extradata_size);
    return 1;
}

static PyObject *lossy_decode_packets(PyObject *self, PyObject *args) {
    file f;
    avfeed_packets packets = {0};
    avfeed_audio_index *index = &packets.index;
    const char *codec;
    PyObject *extradata;
    long long num_samples, preroll;
    unsigned long long max_gap, start;
    unsigned rate;
    int channel;
    Py_buffer table, spill, out;
    if (!PyArg_ParseTuple(args, "O&KsIIsSLLy*y*IKiw*", convert_file, &f, &max_gap, &codec, &index->format.sample_rate,
                          &index->format.channels, &index->format.layout, &extradata, &num_samples, &preroll, &table,
                          &spill, &rate, &start, &channel, &out))
        return NULL;
    packets.source = f.source;
    packets.max_gap = max_gap;
    index->num_samples = num_samples;
    index->preroll = preroll;
    index->table = table.buf;
    index->packets = index->capacity = (size_t)table.len / (AVFEED_COLUMNS * sizeof *index->table);
    index->spill = spill.buf;
    index->spill_size = (size_t)spill.len;
    size_t count;
    avfeed_sink sink = whole_sink(out, channel, index->format.channels, &count);
    int ok = set_format(&index->format, codec, extradata) && (uintptr_t)table.buf % sizeof *index->table == 0;
    Py_BEGIN_ALLOW_THREADS
    ok = ok && avfeed_packets_decode(&packets, rate, start, count, sink);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&table);
    PyBuffer_Release(&spill);
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(ok);
}

static PyObject *lossy_decode_file(PyObject *self, PyObject *args) {
    file f;
    avfeed_lossy lossy;
    unsigned long long start;
    unsigned rate;
    int channel, ok;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "O&IKiw*", convert_file, &f, &rate, &start, &channel, &out)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    size_t count;
    ok = avfeed_lossy_open(&f.source, &lossy) && avfeed_lossy_decodes_at(&lossy, rate);
    avfeed_sink sink = whole_sink(out, channel, lossy.channels, &count);
    ok = ok && avfeed_lossy_decode(&lossy, rate, start, count, sink);
    avfeed_lossy_close(&lossy);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(ok);
}

PyMethodDef avfeed_lossy_methods[] = {
    {"lossy_bind", lossy_bind, METH_VARARGS, "(path of a loaded library that links FFmpeg) -> the codecs that it has."},
    {"lossy_enable", lossy_enable, METH_VARARGS, "((codecs, drops_padding)): let the batch kernels open such files."},
    {"lossy_index", lossy_index, METH_VARARGS,
     "(file, (codecs, drops_padding)) -> (codec, rate, channels, layout, extradata, start, samples, preroll, table, spill), "
     "or None."},
    {"lossy_decode_packets", lossy_decode_packets, METH_VARARGS,
     "(file, max_gap, codec, rate, channels, layout, extradata, samples, preroll, table, spill, wanted rate, start, channel, "
     "out) -> whether `out` was filled. It is float32[C, N] for channel -2, and float32[N] for a channel or -1, their mean."},
    {"lossy_decode_file", lossy_decode_file, METH_VARARGS,
     "(file, wanted rate, start, channel, out) -> whether `out` was filled, as the batch kernels would fill it."},
    {NULL},
};
