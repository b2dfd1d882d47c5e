"""Transforms for the outputs of a `Sample`. Any callable `(array, rng) -> array` can also be used as a transform."""

from avfeed.transforms._color import ColorJitter, Grayscale
from avfeed.transforms._crops import BoxCrop, ThreeCrop
from avfeed.transforms._environment import Noise, Reverb
from avfeed.transforms._fitting import Buckets, FitPixels
from avfeed.transforms._geometry import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, Resize
from avfeed.transforms._kaldi import Fbank, Mfcc
from avfeed.transforms._mel import Mel
from avfeed.transforms._pixels import Normalize
from avfeed.transforms._seeded import Seeded
from avfeed.transforms._spec_augment import SpecAugment
from avfeed.transforms._waveform import Gain, Speed

__all__ = [
    "BoxCrop",
    "Buckets",
    "CenterCrop",
    "ColorJitter",
    "Fbank",
    "FitPixels",
    "Gain",
    "Grayscale",
    "Mel",
    "Mfcc",
    "Noise",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "Reverb",
    "Seeded",
    "SpecAugment",
    "Speed",
    "ThreeCrop",
]
