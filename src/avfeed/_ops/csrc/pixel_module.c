#include <Python.h>

PyMethodDef avfeed_pixel_methods[] = {{NULL}};
