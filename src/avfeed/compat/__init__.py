"""Drop-in replacements for five research loaders, under their own names and arguments."""

from avfeed._ops.native import warn_if_missing as _warn_if_missing

_warn_if_missing()
