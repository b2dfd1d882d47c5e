"""A short seeded run under AddressSanitizer and UBSan. Set FUZZ_ROUNDS and FUZZ_SEED for a longer or another one."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support import AWKWARD
from tests.support.flac_writer import varied_channels, varied_samples, write_flac
from tests.support.needs import NO_SANITIZERS

HERE = Path(__file__).parent
SOURCES = HERE.parent.parent / "src" / "avfeed" / "_ops" / "csrc"
ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", 300)), int(os.environ.get("FUZZ_SEED", 0))


def fuzz(folder, fuzzer, sources, files):
    """Build a fuzzer with these of the kernels' sources, run it, and give the counts that it prints."""
    compiler = shutil.which(os.environ.get("CC", "cc"))
    command = [compiler, "-std=gnu11", "-O0", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    command.append("-Dalways_inline=unused")  # Instrumenting every inlined copy takes ten times as long.
    (folder / "empty.c").write_text("int main(void) { return 0; }")
    if not compiler or subprocess.run([*command, "empty.c"], cwd=folder, capture_output=True).returncode:
        pytest.skip(NO_SANITIZERS)
    sources = [HERE / fuzzer, *(SOURCES / name for name in sources)]
    subprocess.run([*command, f"-I{SOURCES}", *sources, "-o", folder / "fuzz"], check=True)
    # The leak checker needs ptrace, which containers often forbid.
    environment = {"ASAN_OPTIONS": "detect_leaks=0", **os.environ}
    run = subprocess.run([folder / "fuzz", str(SEED), str(ROUNDS), *files], capture_output=True, env=environment)
    assert run.returncode == 0, run.stderr.decode()
    return [int(count) for count in run.stdout.split()]


@pytest.mark.slow
def test_damaged_wav_and_flac_files_never_make_the_c_code_misbehave(tmp_path):
    rng = np.random.default_rng(SEED)
    for block, bits, max_order in ((16, 16, 4), (45, 7, 32), (192, 16, 8), (256, 16, 12), (250, 12, 32)):
        samples = varied_samples(rng, 20 * block + 37, bits)
        data = write_flac(samples, rng, bits=bits, block=block, max_order=max_order)
        (tmp_path / f"{block}.flac").write_bytes(data)
    soundfile.write(tmp_path / "libflac.flac", varied_samples(rng, 30000).astype(np.int16), 16000)
    for channels, block, bits, max_order in ((2, 168, 16, 8), (2, 50, 16, 32), (2, 64, 24, 12), (8, 40, 20, 8)):
        samples = varied_channels(rng, channels, 36 // channels * block + 37, bits)
        data = write_flac(samples, rng, bits=bits, block=block, max_order=max_order)
        (tmp_path / f"{channels}x{block}.flac").write_bytes(data)
    for channels, subtype in ((1, "PCM_24"), (2, "PCM_24"), (2, "PCM_16"), (3, "PCM_32"), (2, "FLOAT"), (5, "DOUBLE")):
        soundfile.write(tmp_path / f"{channels}x{subtype}.wav", rng.uniform(-1, 1, (1100, channels)), 8000, subtype)
    flacs = [*sorted(tmp_path.glob("*.flac")), AWKWARD / "id3.flac"]
    wavs = [AWKWARD / f"{name}.wav" for name in ("u8", "rf64", "extensible", "streamed", "odd_chunks")]
    wavs += sorted(tmp_path.glob("*.wav"))

    sources = "wav.c", "wav_floats.c", "flac.c", "flac_avx2.c", "flac_baseline.c"
    counts = fuzz(tmp_path, "fuzz_audio.c", sources, [*wavs, *flacs])
    for accepted, files in zip(counts, (wavs, flacs), strict=True):
        assert len(files) * ROUNDS / 5 < accepted < len(files) * ROUNDS, "some copies must pass and some must not"
