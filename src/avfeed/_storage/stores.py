"""Object stores: their clients and credentials, and requests with retries.

A client's own errors quote the server's reply, which may quote the credentials. So they never leave this module:
only a status, an error code or one of a few fixed phrases does.
"""

import dataclasses
import os
import re
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from avfeed._base.errors import MediaError, StorageError, require
from avfeed._base.lru import LRU
from avfeed._storage.address import split_url
from avfeed._storage.failures import Backoff, Missing, patience
from avfeed._storage.obstore_fork import obstore

T = TypeVar("T")

_IDENTITY = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AVFEED_RETRY_SECONDS")
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_CREDENTIAL_SETTINGS = {"sso_account_id", "role_arn", "credential_process"}
# botocore renews credentials that have under 10 minutes left, so whatever it returns is valid for that long.
_CREDENTIAL_TTL = timedelta(minutes=10)
_PHRASES = {
    "TimedOut|kind: Timeout|timed out": "the request timed out",
    "ConnectionRefused": "the connection was refused",
    "dns error": "the host name is unknown",
    "[Cc]ertificate": "the server's certificate is not trusted",
    "IncompleteBody|UnexpectedEof|IncompleteMessage|ConnectionReset": "the reply was cut short",
}
_stores = LRU(256)
_inherited_stores: list[LRU] = []  # Never freed: that would call on threads which only the parent has.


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
    """Drop the cached clients, so that the next request reads the settings again."""
    _stores.clear()


class BadRange(MediaError):
    """The object ends before the range that was asked for begins."""


def request(url: str, action: Callable[[Any, str], T]) -> T:
    """Run `action(store, key)` with retries. A failure that is not the object's fault raises a StorageError."""
    root, key = split_url(url)
    errors = obstore("exceptions")
    backoff, renewed = None, False
    while True:
        identity = (root, *map(os.environ.get, _IDENTITY))
        store = _stores.get(identity, lambda: _connect(root))
        count(requests=1)
        try:
            return action(store, key)
        except (errors.BaseError, OSError, ValueError) as error:
            kind, text = type(error), str(error)
        status, code, cause = _summary(text)
        if code == "NoSuchBucket":
            raise StorageError(f"{url}: the bucket does not exist")
        if issubclass(kind, FileNotFoundError):
            raise Missing(url, "no such object")
        if status == 416 or "Wanted range starting at" in text:
            raise BadRange(url, "cut short")
        if kind is errors.InvalidPathError or "Could not parse path" in text:
            raise MediaError(url, 'an object name is not valid: it has a control character, "//", "." or ".."')
        if "Received redirect" in text:
            raise StorageError(f"{url}: the bucket is in another region: set AWS_REGION")
        if kind is errors.NotSupportedError or "Range request not supported" in text or status == 501:
            raise StorageError(f"{url}: the server does not support this request")
        _stores.forget(identity)  # The credentials may have been renewed since they were read.
        if 400 <= status < 500 and status not in (408, 429) and code != "RequestTimeout":
            if renewed:
                raise StorageError(f"{url}: {cause}; check the credentials, their rights, the region and the endpoint")
            renewed = True
        else:
            backoff = backoff or Backoff(url)
            backoff.wait(cause)


def _summary(text: str) -> tuple[int, str, str]:
    """The HTTP status or 0, the store's error code or "", and the cause in words."""
    match = re.search(r"<Code>((?:[A-Z][a-z]{1,15}){1,6})</Code>", text)
    code = match[1] if match else ""
    if match := re.search(r"status code: ([0-9]{3})\b", text):
        return int(match[1]), code, f"the server answered {match[1]} {code}".rstrip()
    phrase = next((words for pattern, words in _PHRASES.items() if re.search(pattern, text)), "the connection failed")
    if "/latest/api/token" in text:
        phrase = "no credentials were found in the environment, in ~/.aws or at the instance's metadata service"
    return 0, code, phrase


def _connect(root: str) -> Any:
    stores, errors = obstore("store"), obstore("exceptions")
    config = _s3_config(root) if root.startswith(("s3://", "s3a://")) else {}
    options: dict[str, Any] = {
        "read_timeout": timedelta(seconds=min(max(patience() / 4, 1), 15)),
        "timeout": timedelta(minutes=5),
    }
    if config.get("endpoint", root).startswith("http://"):
        options["allow_http"] = True
    try:
        if root == "file://":
            return stores.LocalStore()
        return stores.from_url(root, client_options=options, retry_config={"max_retries": 0}, **config)
    except (errors.BaseError, ValueError):
        pass
    raise StorageError(
        f"{root}: cannot connect: the scheme is not one of s3, gs, az, abfs, http, https and file, "
        "or the store's settings in the environment are incomplete"
    )


def _s3_config(root: str) -> dict[str, Any]:
    """The S3 client's options from the AWS profile. The client handles keys and roles in the environment itself."""
    env = os.environ
    name = env.get("AWS_PROFILE") or "default"
    profile = _read_profile(name)
    endpoint = env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL") or env.get("AWS_ENDPOINT")
    endpoint = endpoint or profile.get("endpoint_url")
    if endpoint and not re.fullmatch(r"https?://[!-~]+", endpoint):
        raise StorageError(f"{root}: the S3 endpoint must begin with http:// or https://")
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or profile.get("region")
    config: dict[str, Any] = {key: value for key, value in (("endpoint", endpoint), ("region", region)) if value}
    for variable in _KEY_VARIABLES:
        if not re.fullmatch(r"[ -~]*", env.get(variable, "")):
            raise StorageError(f"{root}: {variable} holds a line break or another stray character")
    if env.get("AWS_ACCESS_KEY_ID") or env.get("AWS_SKIP_SIGNATURE", "").lower() in ("true", "1"):
        return config
    has_keys = "aws_access_key_id" in profile
    if not has_keys and any(map(env.get, _ROLE_VARIABLES)):
        return config
    if has_keys or env.get("AWS_PROFILE") or _CREDENTIAL_SETTINGS & profile.keys():
        if "role_arn" in profile and "mfa_serial" in profile:  # boto3 would prompt for a code, on any thread.
            raise _no_profile_credentials(root, name, "it needs an MFA code")
        return config | {"credential_provider": _credential_provider(root, name, region)}
    if env.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":  # The client would ask that service regardless.
        raise StorageError(
            f"{root}: no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
            "or AWS_SKIP_SIGNATURE=true for a public bucket"
        )
    return config


def _read_profile(name: str) -> dict[str, Any]:
    """A profile's settings from the AWS config and credentials files; empty if they do not have it."""
    sessions, errors = require("botocore.session", "s3"), require("botocore.exceptions", "s3")
    try:
        return dict(sessions.Session().full_config["profiles"].get(name, {}))
    except errors.ConfigParseError as error:
        path = error.kwargs["path"]  # Raised outside the handler, since the parser's error quotes the line.
    raise StorageError(f"{path}: this AWS settings file is malformed")


def _credential_provider(root: str, name: str, region: str | None) -> Any:
    """Self-renewing credentials from a profile's keys, SSO, assumed role or `credential_process`."""
    boto3, errors = require("boto3", "s3"), require("botocore.exceptions", "s3")
    backoff = Backoff(root)
    while True:
        try:
            session = boto3.Session(profile_name=name, region_name=region or "us-east-1")
            provider = obstore("auth.boto3").Boto3CredentialProvider(session, ttl=_CREDENTIAL_TTL)
            provider()  # A failure inside the client would look like an outage, and be retried.
            return provider
        except (errors.BotoCoreError, errors.ClientError, OSError, ValueError) as error:
            kind = type(error)  # The message may quote a credential process's output.
        if not issubclass(kind, (errors.ConnectionError, errors.HTTPClientError)):
            raise _no_profile_credentials(root, name, f"boto3 failed with {kind.__name__}")
        backoff.wait(f"the service that issues credentials for the AWS profile {name!r} cannot be reached")


def _no_profile_credentials(root: str, name: str, cause: str) -> StorageError:
    return StorageError(
        f"{root}: the AWS profile {name!r} gives no credentials ({cause}): sign in with `aws sso login`, "
        'or run `eval "$(aws configure export-credentials --format env)"` first'
    )


def _after_fork() -> None:
    global _traffic_lock, _stores
    _inherited_stores.append(_stores)
    _stores = LRU(256)
    _traffic_lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
