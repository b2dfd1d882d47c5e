"""Encodes audio to tokens with transformers' EnCodec."""

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from avfeed._base.errors import MissingExtraError, require

DEFAULT_MODEL = "facebook/encodec_24khz"

_loading, _setting_precision = threading.Lock(), threading.Lock()


@dataclass(frozen=True)
class Encodec:
    """A mono EnCodec that takes a clip in one piece. Each process loads the weights once, when it first needs them."""

    model: str = DEFAULT_MODEL  # a name on the Hugging Face Hub, or a folder
    bandwidth: float = 6.0  # kbit/s; 6 gives 8 codebooks
    device: str = "cpu"
    channels = 1

    @property
    def sample_rate(self) -> int:
        return int(self._network().config.sampling_rate)

    def digest(self) -> str:
        """A digest of the codebooks, which tells one model from another wherever it lies."""
        books = [layer.codebook.embed.cpu().numpy().tobytes() for layer in self._network().quantizer.layers]
        return hashlib.sha256(b"".join(books)).hexdigest()[:16]

    def encode(self, wave: Any) -> list[tuple[Any, None]]:
        """Turn a float32 tensor [1, 1, samples] into one `(codes [1, codebooks, frames], scale)` pair."""
        precision = full_precision() if self.device.startswith("cuda") else contextlib.nullcontext()
        with precision, require("torch", "tts").no_grad():
            encoded = self._network().encode(wave.to(self.device), bandwidth=self.bandwidth, return_dict=True)
        return [(encoded.audio_codes[0].cpu(), None)]

    def _network(self) -> Any:
        with _loading:
            network = _load(self.model, self.device, os.path.isdir(self.model) and os.stat(self.model).st_mtime_ns)
        if self.bandwidth not in (offered := network.config.target_bandwidths):
            raise ValueError(f"{self.model} has bandwidths of {list(offered)} kbit/s, got {self.bandwidth}")
        return network


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32, which cuDNN uses by default: its 10-bit products choose other codes than the CPU's.

    The settings belong to the whole process, so threads take turns, and they are put back afterwards.
    """
    backends = require("torch", "tts").backends
    settings: list[tuple[Any, str, object]]
    if hasattr(backends.cudnn, "conv"):  # torch 2.9 and later, where the older flags may refuse to be read
        owners = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
        settings = [(owner, "fp32_precision", "ieee") for owner in owners]
    else:
        settings = [(owner, "allow_tf32", False) for owner in (backends.cudnn, backends.cuda.matmul)]
    with _setting_precision, contextlib.ExitStack() as stack:
        for owner, name, value in settings:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@functools.lru_cache(maxsize=1)
def _load(model: str, device: str, stamp: int) -> Any:
    torch = require("torch", "tts")
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # the second, from a torch built without that device
        raise ValueError(f"cannot use the device {device!r}: {error}") from error
    transformers = require("transformers", "tts")
    if not transformers.is_torch_available():  # It does not declare which torch it needs, so pip cannot know.
        raise MissingExtraError(
            f"transformers {transformers.__version__} does not work with torch {torch.__version__}; "
            "run `pip install 'transformers<4.50'`, which takes torch 2.0 and later"
        )
    try:
        settings, _ = transformers.EncodecConfig.get_config_dict(model)
        if settings.get("model_type") != "encodec":
            raise ValueError(f"{model} is not an EnCodec model: it has no config.json of model_type 'encodec'")
        network, loaded = transformers.EncodecModel.from_pretrained(model, output_loading_info=True)
    except OSError as error:
        raise ValueError(f"cannot load the codec {model!r}; give a name on the Hub, or a folder: {error}") from error
    if missing := sorted(loaded["missing_keys"]):
        raise ValueError(f"{model} lacks {len(missing)} of EnCodec's weights, such as {missing[0]}")
    config = network.config
    if config.audio_channels != 1 or config.chunk_length_s is not None or config.normalize:
        raise ValueError(f"{model} is stereo, scales loudness or cuts clips up; use one like {DEFAULT_MODEL}")
    return network.to(device).eval()
