"""A plain loader that takes Amphion's steps for VALL-E."""

import json
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence


def read_table(path: Path) -> dict[str, int]:
    """Parse and check the symbol table, and number its sorted symbols."""
    numbers, symbols = {}, {}
    with open(path, encoding="utf-8") as file:
        for line in file.read().strip().split("\n"):
            symbol, number = line.split()
            assert symbol not in numbers and int(number) not in symbols
            numbers[symbol], symbols[int(number)] = int(number), symbol
    return {symbol: number for number, symbol in enumerate(["<pad>", "<bos>", "<eos>", *sorted(numbers)])}


def read_phones(folder: Path, uid: str) -> list[int]:
    """One utterance's ids, with blanks. The table is read each time."""
    with open(f"{folder}/phones/{uid}.phone", encoding="utf-8") as file:
        [line] = file.readlines()
    table = read_table(f"{folder}/symbols.dict")
    ids = [table[symbol] for symbol in ("<bos>", *line.strip().split(" "), "<eos>")]
    spaced = [0] * (2 * len(ids) + 1)
    spaced[1::2] = ids
    return spaced


class Utterances(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.metadata = [
            entry for entry in json.loads((folder / "train.json").read_bytes()) if 0.5 < entry["Duration"] < 14
        ]
        self.phones = [read_phones(folder, entry["Uid"]) for entry in self.metadata]
        self.num_frame_indices = sorted(range(len(self)), key=lambda index: self.metadata[index]["Duration"])

    def get_num_frames(self, index: int) -> int:
        return int(self.metadata[index]["Duration"] * 75)

    def __len__(self) -> int:
        return len(self.metadata)

    def __getitem__(self, index: int) -> dict:
        phones = np.array(self.phones[index])
        codes = np.load(f"{self.folder}/acoutic_tokens/{self.metadata[index]['Uid']}.npy")
        return {"phone_seq": phones, "phone_len": len(phones), "target_len": len(codes), "acoustic_token": codes}


def collate(items: list[dict]) -> dict:
    batch = {}
    for key, mask in (("target_len", "mask"), ("phone_len", "phn_mask")):
        batch[key] = torch.LongTensor([item[key] for item in items])
        batch[mask] = pad_sequence([torch.ones((item[key], 1), dtype=torch.long) for item in items], batch_first=True)
    for key in ("phone_seq", "acoustic_token"):
        batch[key] = pad_sequence([torch.from_numpy(item[key]) for item in items], batch_first=True)
    return batch


def cut_batches(indices: list[int], size_of, max_tokens: int) -> list[list[int]]:
    """Fill each batch in turn, from indices sorted by size."""
    batches = [[]]
    for index in indices:
        if (len(batches[-1]) + 1) * size_of(index) > max_tokens:
            batches.append([])
        batches[-1].append(index)
    return batches
