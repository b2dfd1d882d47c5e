"""Parquet: a row for each item. Media embedded in it, as Hugging Face does, has no address, and must be packed."""

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._scan.manifests.rows import Rows
from avfeed._storage import open_blob

MAGIC = b"PAR1"


def read(address: str) -> Rows:
    import pyarrow.parquet

    with open_blob(address) as blob:
        try:
            file = pyarrow.parquet.ParquetFile(blob.file())
            for field in file.schema_arrow:
                if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
                    for batch in file.iter_batches(16, columns=[field.name]):
                        if pc.struct_field(batch[0], "bytes").null_count < len(batch):
                            raise ManifestError(
                                f"{address}: its {field.name!r} column holds the media itself, which cannot be read "
                                "at random; run `avfeed pack` on it, and load the pack"
                            )
            table = file.read().replace_schema_metadata()
            table.validate(full=True)
            return Rows(address, table.rename_columns(table.column_names))  # which decodes, and so checks, the names
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise ManifestError(f"{address}: the Parquet file is damaged or cut short ({error})") from error
