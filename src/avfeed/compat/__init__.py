"""Drop-in replacements for five research loaders: change one import."""

from avfeed._ops.native import warn_if_missing as _warn_if_missing

_warn_if_missing()
