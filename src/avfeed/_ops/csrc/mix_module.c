/* Deals the turns of a mix to its sources. `block_turns` in `_plan/mixing.py` is the twin, and has the formula. */
#include <Python.h>

#include "common.h"

#define BLOCK 256
#define MAX_TOTAL (1 << 30) /* of the shares, so that their products fit 64 bits */

static void deal_block(int64_t block, const int64_t *shares, int64_t total, int64_t *sources, int64_t *turns) {
    /* The formula repeats after `total` turns, in which each source has exactly its share. */
    uint64_t periods = (uint64_t)block * BLOCK / total, rest = total;
    uint64_t before = (uint64_t)block * BLOCK % total, after = before + BLOCK;
    for (int64_t source = 0; before < after; source++) {
        uint64_t share = shares[source];
        uint64_t first = (before * share + rest / 2) / rest, stop = (after * share + rest / 2) / rest;
        for (uint64_t turn = first; turn < stop; turn++) *sources++ = source, *turns++ = periods * share + turn;
        before -= first, after -= stop, rest -= share;
    }
}

static PyObject *block_turns(PyObject *self, PyObject *args) {
    Py_buffer blocks, shares, sources, turns;
    if (!PyArg_ParseTuple(args, "y*y*w*w*", &blocks, &shares, &sources, &turns)) return NULL;
    const int64_t *share = shares.buf;
    int64_t total = 0;
    int fits = shares.len >= 8 && sources.len == blocks.len * BLOCK && turns.len == sources.len;
    for (Py_ssize_t i = 0; fits && i < shares.len / 8; i++)
        fits = share[i] > 0 && share[i] <= MAX_TOTAL && (total += share[i]) <= MAX_TOTAL;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < blocks.len / 8; i++)
            deal_block(((const int64_t *)blocks.buf)[i], share, total, (int64_t *)sources.buf + i * BLOCK,
                       (int64_t *)turns.buf + i * BLOCK);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&blocks), PyBuffer_Release(&shares), PyBuffer_Release(&sources), PyBuffer_Release(&turns);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the shares are out of range, or the outputs do not fit the blocks");
    return Py_NewRef(Py_None);
}

PyMethodDef avfeed_mix_methods[] = {
    {"block_turns", block_turns, METH_VARARGS, "block_turns(blocks, shares, sources, turns): all are arrays of int64."},
    {NULL},
};
