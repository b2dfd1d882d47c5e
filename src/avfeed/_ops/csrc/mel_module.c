#include <Python.h>

PyMethodDef avfeed_mel_methods[] = {{NULL}};
