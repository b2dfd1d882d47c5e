/* The extension module: gathers each area's functions and chooses the instruction set.

   A wheel that any Python from 3.11 on builds must run on 3.11. So no module uses "#" formats or Py_RETURN_NONE, which
   newer headers compile to code that only works on newer Pythons. */
#include <Python.h>

#include "common.h"

int avfeed_avx2, avfeed_avx512;

extern PyMethodDef avfeed_flac_methods[], avfeed_wave_methods[], avfeed_step_methods[], avfeed_pixel_methods[];
extern PyMethodDef avfeed_token_methods[], avfeed_tsv_methods[], avfeed_mix_methods[], avfeed_lossy_methods[];
extern PyMethodDef avfeed_file_methods[];

static PyObject *use_avx512(PyObject *self, PyObject *wanted) {
    avfeed_avx512 = 0;
#ifdef AVFEED_X86
    /* VBMI2 is not used. It marks the processors, from Ice Lake and Zen 4 on, whose clock AVX-512 hardly lowers. */
    avfeed_avx512 = avfeed_avx2 && PyObject_IsTrue(wanted) == 1 && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi2");
#endif
    return PyBool_FromLong(avfeed_avx512);
}

static PyObject *use_avx2(PyObject *self, PyObject *wanted) {
    avfeed_avx2 = 0;
#ifdef AVFEED_X86
    avfeed_avx2 = PyObject_IsTrue(wanted) == 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                  __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("pclmul");
#endif
    Py_DecRef(use_avx512(self, Py_True));
    return PyBool_FromLong(avfeed_avx2);
}

static PyObject *uses_avx2(PyObject *self, PyObject *unused) { return PyBool_FromLong(avfeed_avx2); }

static PyMethodDef methods[] = {
    {"use_avx2", use_avx2, METH_O, "Turn AVX2 on, where the processor has it, or off. Returns whether it is on."},
    {"use_avx512", use_avx512, METH_O, "The same for AVX-512, which use_avx2 turns on and off with AVX2."},
    {"uses_avx2", uses_avx2, METH_NOARGS, "Whether the AVX2 kernels are in use."},
    {NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", "avfeed's C kernels.", -1, methods};

PyMODINIT_FUNC PyInit__native(void) {
    PyMethodDef *areas[] = {
        avfeed_flac_methods, avfeed_wave_methods, avfeed_step_methods, avfeed_pixel_methods, avfeed_token_methods,
        avfeed_tsv_methods, avfeed_mix_methods, avfeed_lossy_methods, avfeed_file_methods};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof areas / sizeof *areas; i++)
        if (PyModule_AddFunctions(module, areas[i]) < 0) Py_CLEAR(module);
    return module;
}
