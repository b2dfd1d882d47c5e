"""A plain loader that takes the steps of StyleGAN-V's dataset of frame folders."""

import random
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import Dataset


class PlainFrames(Dataset):
    """Consecutive frames from a folder or a zip."""

    def __init__(self, path: Path, num_frames: int) -> None:
        self.path, self.num_frames, self.archive = path, num_frames, None
        if path.is_dir():
            names = [str(file.relative_to(path)) for file in path.glob("*/*.jpg")]
        else:
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
        videos = defaultdict(list)
        for name in sorted(names):
            videos[name.rpartition("/")[0]].append(name)
        self.videos, self.zipped = list(videos.values()), not path.is_dir()

    def __len__(self) -> int:
        return len(self.videos)

    def __getitem__(self, index: int) -> dict:
        names = self.videos[index]
        first = random.randrange(len(names) - self.num_frames + 1)
        frames = []
        for name in names[first : first + self.num_frames]:
            with self._open(name) as file:
                frames.append(np.array(Image.open(file)).transpose(2, 0, 1))
        return {"video": np.stack(frames).copy(), "frame_indices": first + np.arange(self.num_frames), "index": index}

    def _open(self, name: str):
        if not self.zipped:
            return open(f"{self.path}/{name}", "rb")
        self.archive = self.archive or zipfile.ZipFile(self.path)  # opened late, so that each worker has its own
        return self.archive.open(name)
