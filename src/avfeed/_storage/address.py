"""Parsing and joining addresses: paths, URLs, archive members and byte ranges. No file is read."""

import os
import re
from urllib.parse import unquote

from avfeed._base.errors import StorageError

Address = str | os.PathLike[str]

ARCHIVE_SUFFIX = r"\.(?:zip|tar|tgz|tbz2?|txz|tzst|tar\.(?:gz|bz2|xz|zstd?|lz4))"
ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_RANGE = re.compile(r"(.+):([0-9]{1,18}):([0-9]{1,18})", re.DOTALL)
# A Parquet file is an archive of its cells, but by itself it is a manifest and not a folder.
_ARCHIVE = re.compile(rf"{ARCHIVE_SUFFIX}(?=/|\Z)|\.(?:parquet|parq|pq)(?=/)", re.IGNORECASE)
# Servers tell "+", "/" and ";" from their escapes, and the client would send them bare.
_RESERVED_ESCAPE = re.compile("%(?:2[BF]|3B)", re.IGNORECASE)
_S3_HOST = re.compile(r"https://([a-z0-9-]+)\.s3(?:[.-][a-z0-9-]+)?\.amazonaws\.com")
_ESCAPE = re.compile(r"\\x([89a-f][0-9a-f])")


def is_remote(address: Address) -> bool:
    """Whether the address is a URL."""
    text = os.fspath(address)
    return "://" in text and _URL.match(text) is not None


def absolute(address: Address) -> str:
    """The address made independent of the working folder. Symbolic links are not resolved."""
    text = os.fspath(address)
    if is_remote(text):
        split_url(text)
        return text
    if ".." in text and ".." in text.split("/"):
        parts = text.split("/")
        # "link/.." is the parent of the link's target, which only the file system knows.
        last = len(parts) - parts[::-1].index("..")
        text = "/".join([os.path.realpath("/".join(parts[:last])).rstrip("/"), *parts[last:]]) or "/"
    return escaped(os.path.abspath(text))


def join(base: Address, name: str) -> str:
    """The address of `name` inside `base`, or `name` itself if it is absolute or a URL."""
    text = os.fspath(base)
    if not text or name.startswith("/") or is_remote(name):
        return name
    return text + name if text.endswith("/") else f"{text}/{name}"


def parent(address: Address) -> str:
    """The folder, archive or prefix that holds the address."""
    text = os.fspath(address)
    if not is_remote(text):
        return os.path.dirname(text.rstrip("/") or text)
    scheme, _, rest = text.partition("://")
    return f"{scheme}://{rest.rstrip('/').rsplit('/', 1)[0]}"


def split_range(address: str) -> tuple[str, int, int] | None:
    """`(file, offset, length)` if the address has the form `file:offset:length`."""
    if address[-1:].isdigit() and (match := _RANGE.fullmatch(address)):
        return match[1], int(match[2]), int(match[3])
    return None


def split_archives(address: str) -> list[tuple[str, str]]:
    """Each way to read the address as `(archive, name inside it)`, outermost first. The name may be empty."""
    return [(address[: match.end()], address[match.end() + 1 :]) for match in _ARCHIVE.finditer(address)]


def is_parquet(path: str) -> bool:
    """Whether a file is named as a Parquet file."""
    return path[-8:].lower().endswith((".parquet", ".parq", ".pq"))


def split_url(url: str) -> tuple[str, str]:
    """`("scheme://bucket", key)`. A URL that carries a secret is refused, since addresses end up in catalogs."""
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    host, _, key = rest.partition("/")
    signed = scheme.startswith("http") and "?" in rest
    # Azure writes container@account. A secret key may itself hold slashes.
    user = "@" in host and not scheme.startswith(("az", "abfs", "adl"))
    if signed or user or re.match(r"[^/:]*:(?![0-9]+/)[^@]*@", rest):
        raise StorageError(
            f"a {scheme}:// address holds credentials or a query, which would end up in catalogs and logs: "
            "give the plain address, and the credentials in the environment"
        )
    return f"{scheme}://{host}", key


def spellings(url: str) -> list[tuple[str, str]]:
    """The `(root, key)` pairs under which a client may find an object, in the order to try them.

    A web address has percent escapes, but a file's name that was joined to one may hold a plain percent sign.
    """
    root, key = split_url(url)
    if not root.startswith(("http://", "https://")):
        return [(root, key)]
    options = [_decoded(root, key), (root, key)] if "%" in key else [(root, key)]
    # A link to a private bucket needs a signature. Keys for another provider are not sent to AWS.
    host = _S3_HOST.fullmatch(root)
    if host and os.environ.get("AWS_ACCESS_KEY_ID") and not any(map(os.environ.get, ENDPOINT_VARIABLES)):
        options.append((f"s3://{host[1]}", unquote(key)))
    return list(dict.fromkeys(options))


def _decoded(root: str, key: str) -> tuple[str, str]:
    """Decode a key for the client, which encodes it again. Segments that would not survive that join the root."""
    segments = key.split("/")
    inexact = [n for n, text in enumerate(segments, 1) if _RESERVED_ESCAPE.search(text) or "\ufffd" in unquote(text)]
    kept = max(inexact, default=0)
    return "/".join([root, *segments[:kept]]).replace("#", "%23"), unquote("/".join(segments[kept:]))


def escaped(path: str) -> str:
    """The path as valid text: a byte that is not UTF-8 is written like `\\xe9`."""
    return path if path.isascii() else path.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def unescaped(path: str) -> str:
    """The inverse of `escaped`."""
    return _ESCAPE.sub(lambda match: chr(0xDC00 + int(match[1], 16)), path)
