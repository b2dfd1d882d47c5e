"""StyleGAN-V's configs, which may be dicts, OmegaConf nodes or plain objects."""

from collections.abc import Mapping, Sequence
from typing import Any

from avfeed._ops.frame_sampling import FrameSampling


class Record(dict[str, Any]):
    """A dict whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def sampling_rule(cfg: Any) -> FrameSampling:
    """The rule that a `sampling` config describes."""
    mode, count = option(cfg, "type"), option(cfg, "num_frames_per_video")
    if mode not in ("random", "uniform"):
        raise NotImplementedError(f"the sampling type must be 'random' or 'uniform', got {mode!r}")
    if count is None or count < 1:
        raise ValueError(f"num_frames_per_video must be at least 1, got {count!r}")
    distances = option(cfg, "total_dists" if mode == "random" else "dists_between_frames")
    limit = option(cfg, "max_dist_between_frames" if mode == "uniform" and distances is not None else "max_dist")
    return FrameSampling(mode, count, distances=None if distances is None else tuple(distances), max_distance=limit)


def option(cfg: Any, name: str) -> Any:
    """A config's value, or None if it has none."""
    if isinstance(cfg, Mapping):
        return cfg[name] if name in cfg else None  # noqa: SIM401 - some configs' `get` raises for an absent key
    return getattr(cfg, name, None)


def plain(node: Any) -> Any:
    """Copy a config into dicts and lists. Reading an OmegaConf node resolves its interpolations."""
    if isinstance(node, Mapping):
        return {key: plain(node[key]) for key in node}
    return [plain(each) for each in node] if isinstance(node, Sequence) and not isinstance(node, str) else node
