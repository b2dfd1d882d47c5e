"""`scan`: from any source to its catalog."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from avfeed._base.errors import ManifestError, MediaError
from avfeed._catalog.catalog import Catalog, ItemTable
from avfeed._catalog.file_store import pin_containers
from avfeed._scan import classes, formats
from avfeed._scan.missing import warn_if_missing
from avfeed._scan.options import Labels, ScanOptions, checked_kind, checked_names, checked_rename, checked_root
from avfeed._scan.scanner import Scanner
from avfeed._storage import Address


def scan(
    source: Address | Iterable[Address] | Iterable[Mapping[str, Any]] | Catalog | pa.Table,
    *,
    kind: str | None = None,
    root: Address | None = None,
    format: str | None = None,
    names: Sequence[str] | None = None,
    labels: Labels = None,
    spans: bool = True,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> Catalog:
    """List the items of a dataset, read their metadata, and return them as a `Catalog`.

    Scanning reads file headers and caches the results, so a second scan probes only the files that changed. A corrupt
    or missing file keeps its row, with the cause in the `error` column, and recipes skip that row.

    Args:
        source: The dataset. It is the local path or URL of a folder, glob, zip or tar archive, manifest, saved catalog
            or pack; a list of paths; a `Catalog`; or rows in memory, as an Arrow table, a pandas DataFrame or a list
            of dicts.
        kind: What one item is: `"audio"`, `"video"`, `"image"`, `"frames"` (a folder of images), `"array"` (a `.npy`
            or `.safetensors` file) or `"tokens"` (the output of `avfeed.tokenize`). By default it is guessed from the
            files. A `Loader` passes the kind that its recipe reads.
        root: The folder or URL that relative paths start from. By default they start from the manifest's folder, or
            else from the working directory.
        format: The format of the manifest or the layout of the corpus. By default it is detected. Manifest formats
            are `"list"`, `"csv"`, `"tsv"`, `"json"`, `"parquet"`, `"fairseq"` and `"fairseq_binarized"`. Corpus layouts
            are `"librispeech"`, `"libritts"`, `"mls"`, `"ljspeech"`, `"vctk"`, `"common_voice"`, `"gigaspeech"`,
            `"nemo_tarred"`, `"lhotse"`, `"shar"`, `"kaldi"`, `"speechbrain"`, `"hugging_face"`, `"label_list"`,
            `"av_hubert"` and `"chat"`. `"folder"` ignores any layout, and takes only a folder's media and sidecars.
        names: The column names, in order, of a manifest that has no header. An example is `["path", "text"]`.
        labels: `"folders"` adds a `label` column that numbers the class folders in sorted order. To fix the numbers
            yourself, pass a list of folder names, such as another catalog's `classes`.
        spans: Whether a manifest's `start`, `end`, `offset` and `duration` columns select a part of each file. With
            `False`, each item is its whole file and these are ordinary columns. `offset` and `duration` are then
            renamed to `stated_offset` and `stated_duration`.
        rename: A mapping from the manifest's column names to avfeed's, such as `{"clip": "path"}`.
        ray: `True`, or the address of a cluster, to probe the files on Ray.

    Returns:
        A catalog with one row per item.

    Raises:
        ManifestError: The source is missing, empty or malformed.
        StorageError: The storage has an outage, or refuses the credentials.
        ValueError: An argument is invalid or does not apply to the source, such as `root` with a saved catalog.

    Examples:
        >>> catalog = avfeed.scan("speech/train.jsonl")
        >>> catalog.kind
        'audio'
        >>> catalog[0].read_audio(0.0, 0.5, sample_rate=16000).samples.shape
        (1, 8000)
    """
    checked_kind(kind)
    catalog = scan_table(
        source, kind=kind, root=root, format=format, names=names, labels=labels, spans=spans, rename=rename, ray=ray
    )
    warn_if_missing(catalog)
    return catalog


def scan_table(
    source: Any,
    *,
    kind: str | None = None,
    root: Address | None = None,
    format: str | None = None,
    names: Sequence[str] | None = None,
    labels: Labels = None,
    spans: bool = True,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> ItemTable:
    """`scan`, for avfeed's own code. It also takes the kind `VIDEO_OR_FRAMES`."""
    options = ScanOptions(
        kind=checked_kind(kind, internal=True),
        rename=checked_rename(rename),
        root=checked_root(root),
        format=formats.checked_format(format),
        names=checked_names(names),
        spans=bool(spans),
        ray=ray,
    )
    classes.check_labels(labels)
    try:
        catalog = Scanner(options).source(source)
    except MediaError as error:  # This is about a manifest or an archive. Items' errors stay in their rows.
        raise ManifestError(str(error)) from error
    pin_containers(catalog)
    return catalog if labels is None else classes.labelled_by_folder(catalog, labels)
