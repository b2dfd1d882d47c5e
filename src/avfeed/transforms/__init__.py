"""Steps that an output applies to each sample. Any callable `(array, rng) -> array` is a step too."""

from avfeed.transforms._geometry import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, Resize
from avfeed.transforms._pixels import Normalize
from avfeed.transforms._seeded import Seeded

__all__ = ["CenterCrop", "Normalize", "RandomCrop", "RandomHorizontalFlip", "RandomResizedCrop", "Resize", "Seeded"]
