from pathlib import Path

DATA = Path(__file__).parent.parent / "data"
AWKWARD = DATA / "awkward"
REFERENCE = DATA / "reference"
