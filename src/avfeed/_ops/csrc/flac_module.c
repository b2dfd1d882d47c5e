#include <Python.h>

PyMethodDef avfeed_flac_methods[] = {{NULL}};
