import dataclasses

import pytest

from avfeed import recipes

FLAGS = [
    (kind, field.name)
    for kind in (getattr(recipes, name) for name in recipes.__all__)
    for field in dataclasses.fields(kind)
    if isinstance(field.default, bool)
]


@pytest.mark.parametrize(("kind", "name"), FLAGS)
def test_no_flag_takes_the_text_no_for_true(kind, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        kind(**{name: "no"})
