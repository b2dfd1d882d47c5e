#include <Python.h>

PyMethodDef avfeed_wave_methods[] = {{NULL}};
