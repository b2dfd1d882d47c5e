"""Requests to object stores, with retries, and what each failure means.

A client's own errors quote the server's reply, which may quote the credentials. So they never leave this module:
only a status, an error code, a key or one of a few fixed phrases does.
"""

import dataclasses
import os
import re
import threading
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, cast

from avfeed._base.errors import MediaError, StorageError, printable
from avfeed._base.lru import LRU
from avfeed._storage import known_objects
from avfeed._storage.address import spellings
from avfeed._storage.aws import TRANSIENT_CODES
from avfeed._storage.clients import Client, client_for, forget_clients, is_s3
from avfeed._storage.failures import Backoff, Missing, Unavailable
from avfeed._storage.obstore_fork import obstore
from avfeed._storage.waits import waiting_for_storage

T = TypeVar("T")

Purpose = Literal["read", "list", "change", "upload", "probe"]
"""An "upload" is a change with a large body. A "probe" is a read that takes the first refusal for an answer."""

ARCHIVED = "the object is archived; restore it first"
DENIED = "no such object, or no right to read it"
_NO_BUCKET_CODES = ("NoSuchBucket", "ContainerNotFound", "FilesystemNotFound")
_ARCHIVED_CODES = ("InvalidObjectState", "BlobArchived", "BlobBeingRehydrated")
_REGION_CODES = ("", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_DENIED_CODES = ("", "AccessDenied", "AuthorizationPermissionMismatch")
_PHRASES = {
    "TimedOut|kind: Timeout|timed out": "the request timed out",
    "ConnectionRefused": "the connection was refused",
    "dns error": "the host name is unknown",
    "[Cc]ertificate": "the server's certificate is not trusted",
    "IncompleteBody|UnexpectedEof|IncompleteMessage|ConnectionReset": "the reply was cut short",
}
_spelled = LRU(1 << 16)  # URL -> the spelling that worked, if it was not the first


@dataclasses.dataclass
class Traffic:
    """This process's requests to object stores, and the bytes fetched."""

    requests: int = 0
    bytes: int = 0


_traffic = Traffic()
_traffic_lock = threading.Lock()


def traffic() -> Traffic:
    """The requests made so far, failed ones too (a listing counts one per thousand names), and the bytes fetched."""
    with _traffic_lock:
        return dataclasses.replace(_traffic)


def count(requests: int = 0, size: int = 0) -> None:
    """Add to the traffic."""
    with _traffic_lock:
        _traffic.requests += requests
        _traffic.bytes += size


def forget_stores() -> None:
    """Drop the clients and all that was learnt about the stores."""
    forget_clients()
    known_objects.forget()
    _spelled.clear()


class BadRange(MediaError):
    """The object ends before the range that was asked for begins."""


class Refused(StorageError):
    """The store does not take the credentials, or they lack a right."""


class Unlistable(Refused):
    """The credentials may read objects, but not list them."""


class Unsupported(StorageError):
    """The server does not know this kind of request, or answers a range with the whole object."""


class OddKey(StorageError):
    """A listing holds a key that the client cannot take."""


class _Failure(NamedTuple):
    kind: type[Exception]
    text: str
    status: int  # 0 if there was no reply
    code: str  # the store's error code, which the reply to a HEAD lacks

    @property
    def cause(self) -> str:
        if self.status:
            return f"the server answered {self.status} {self.code}".rstrip()
        found = (words for pattern, words in _PHRASES.items() if re.search(pattern, self.text))
        return next(found, "the connection failed")

    @property
    def is_transient(self) -> bool:
        return not 300 <= self.status < 500 or self.status in (408, 429) or bool(TRANSIENT_CODES.search(self.code))


def request(url: str, action: Callable[[Client, str], T], purpose: Purpose) -> T:
    """Run `action(client, key)` with retries. A failure that is not the object's fault raises a StorageError."""
    options = spellings(url)
    if len(options) > 1 and (known := _spelled.peek(url)):
        options = [known]
    first_error = None
    for root, key in options:
        try:
            result = _request(url, root, key, action, purpose)
        except (Missing, Refused) as error:
            first_error = error if first_error is None or is_s3(root) else first_error  # A signed request knows best.
            continue
        if first_error:
            _spelled.put(url, (root, key))
        if purpose in ("read", "probe"):
            known_objects.note_read(url)
        return result
    assert first_error is not None
    try:
        raise first_error
    finally:
        del first_error  # Its traceback holds this frame.


def _request(url: str, root: str, key: str, action: Callable[[Client, str], T], purpose: Purpose) -> T:
    backoff = None
    renewed = relocated = others_readable = False
    while True:
        client = client_for(root, uploads=purpose == "upload")
        result, failure = _attempt(action, client, key)
        if failure is None:
            return cast(T, result)
        if failure.status == 404 and not failure.code and purpose == "read" and _may_lack_bucket(url):
            failure = _attempt(_first_byte, client, key)[1] or failure
        _raise_if_final(url, failure, purpose)
        redirected = "Received redirect" in failure.text or failure.status == 301
        if (redirected or (failure.status == 400 and failure.code in _REGION_CODES)) and not relocated:
            relocated, outage = _attempt(Client.learn_region, client, key)
            if relocated:
                continue
            if outage:
                failure, redirected = outage, False
        if redirected:
            raise StorageError(f"{url}: the bucket is in another region: set AWS_REGION, and any endpoint, to match")
        if failure.is_transient:
            backoff = backoff or Backoff(url)
            backoff.wait(failure.cause)
            renewed = others_readable = False
            continue
        if failure.status == 403 and failure.code in _DENIED_CODES and purpose in ("read", "list"):
            # Only a second refusal counts, since the first may have come just before the credentials took effect.
            if others_readable and purpose == "read":
                raise Missing(url, DENIED)
            if others_readable:
                raise Unlistable(f"{url}: {failure.cause}: there is no right to list it; name its files in a manifest")
            if others_readable := any(map(_is_readable, known_objects.beside(url))):
                continue
        if renewed or purpose == "probe":
            raise Refused(f"{url}: {failure.cause}; {_advice(root, failure)}")
        client.renew()
        renewed, others_readable = True, False


def _attempt(action: Callable[[Client, str], Any], client: Client, key: str) -> tuple[Any, _Failure | None]:
    count(requests=1)
    try:
        with waiting_for_storage():
            return action(client, key), None
    except (obstore("exceptions").BaseError, OSError, ValueError) as error:
        kind, text = type(error), str(error)
    status = re.search(r"status code: ([0-9]{3})\b", text)
    code = re.search(r"<Code>((?:[A-Z][a-z]{1,15}){1,6})</Code>", text)
    return None, _Failure(kind, text, int(status[1]) if status else 0, code[1] if code else "")


def _raise_if_final(url: str, failure: _Failure, purpose: Purpose) -> None:
    """Raise for a failure that neither a retry nor other credentials would fix."""
    errors, (kind, text, status, code) = obstore("exceptions"), failure
    if code in _NO_BUCKET_CODES:
        raise StorageError(f"{url}: the bucket does not exist")
    if issubclass(kind, FileNotFoundError) or status == 410:
        raise Missing(url, "no such object")
    if code in _ARCHIVED_CODES:
        raise Unavailable(url, ARCHIVED)
    if status == 416 or "Wanted range starting at" in text:
        raise BadRange(url, "cut short")
    if kind is errors.InvalidPathError and purpose == "list":
        name = re.search(r'Path "(.*?)"(?::| contained)', text, re.DOTALL)
        which = f"the object {printable(name[1])}" if name else "an object"
        raise OddKey(f'{url}: cannot list it, since {which} has a control character, "//", "." or ".."; rename that')
    if kind is errors.InvalidPathError or "Could not parse path" in text:
        raise MediaError(url, 'an object name is not valid: it has a control character, "//", "." or ".."')
    if kind is errors.NotSupportedError or "Range request not supported" in text or status == 501:
        raise Unsupported(f"{url}: the server does not support this request")


def _may_lack_bucket(url: str) -> bool:
    """The reply to a HEAD does not say whether the object or the bucket is missing. That to a GET does."""
    return not url.lower().startswith(("http", "file")) and not known_objects.has_read(url)


def _first_byte(client: Client, key: str) -> None:
    client.store.get(key, options={"range": (0, 1)}).bytes()


def _is_readable(url: str) -> bool:
    try:
        request(url, _first_byte, "probe")
    except (BadRange, Unsupported):  # It is empty.
        return True
    except (MediaError, Refused):
        return False
    return True


def _advice(root: str, failure: _Failure) -> str:
    if root.startswith("http"):
        return "check the address; a private bucket needs one that begins with s3://, gs:// or az://"
    missing = ", and that the object exists" if failure.status == 403 and failure.code in _DENIED_CODES else ""
    return f"check the credentials, their rights, the region and the endpoint{missing}"


def _after_fork() -> None:
    global _traffic_lock
    _traffic_lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
