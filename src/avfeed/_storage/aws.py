"""S3's endpoint, region and credentials, as botocore finds them.

botocore's errors may quote a secret, such as a credential process's output. Only their type and code are passed on.
"""

import importlib.util
import os
import re
import threading
import time
from typing import Any, NamedTuple

from avfeed._base.errors import StorageError, require
from avfeed._storage.address import ENDPOINT_VARIABLES
from avfeed._storage.failures import Backoff

TRANSIENT_CODES = re.compile(
    "Throttl|SlowDown|LimitExceeded|TooManyRequests|RequestTimeout|PriorRequestNotComplete|IDPCommunicationError"
)
"""Error codes that ask for another try, though their status may be 400 or 403."""

_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# botocore renews keys minutes before they expire. From then on it asks at every call, so it is not called per request.
_CHECK_SECONDS = 60.0
_SET_KEYS = (
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket"
)


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None


class Access(NamedTuple):
    """What a client needs. A public bucket needs no keys, and AWS itself no endpoint."""

    endpoint: str | None
    region: str
    keys: Keys | None


class _Outage(Exception):
    """The service that issues credentials is throttling or absent."""


class Account:
    """The current `Access`, shared by all threads and buckets. One thread fetches it, and the rest wait for that."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._access: Access | None = None
        self._credentials: Any = None  # botocore's, which renew themselves
        self._check_at = 0.0
        self._loads = 0
        self._failure: str | None = None  # why the latest load gave nothing

    def access(self, root: str) -> Access:
        """The settings and keys for a request. `root` is the bucket to name in errors."""
        if self._access is None:
            self.renew(root, None)
        elif self._credentials and time.monotonic() > self._check_at and self._lock.acquire(blocking=False):
            try:
                self._refresh(self._access)
            finally:
                self._lock.release()
        assert self._access is not None
        return self._access

    def renew(self, root: str, refused: Access | None) -> None:
        """Read the settings and get keys from the start, unless another thread has since `refused` was handed out."""
        loads = self._loads
        with self._lock:
            if self._access is not refused:
                return
            if self._loads == loads or self._failure is None:
                self._failure = self._load_with_retries(root)
                self._loads += 1
            if self._failure is not None:
                raise StorageError(self._failure)

    def _refresh(self, access: Access) -> None:
        try:
            keys = _frozen(self._credentials)
        except _botocore_errors():
            pass  # The old keys serve until the store refuses them.
        else:
            if keys != access.keys:
                self._access = access._replace(keys=keys)
        self._check_at = time.monotonic() + _CHECK_SECONDS

    def _load_with_retries(self, root: str) -> str | None:
        backoff = None
        try:
            while True:
                try:
                    self._access, self._credentials = _load(root, has_worked=self._credentials is not None)
                    self._check_at = time.monotonic() + _CHECK_SECONDS
                    return None
                except _Outage as outage:
                    cause = str(outage)
                backoff = backoff or Backoff(root)
                backoff.wait(cause)
        except StorageError as error:
            return str(error)


def is_set(variable: str) -> bool:
    """Whether an environment variable is true, in any spelling that obstore takes."""
    return os.environ.get(variable, "").lower() in ("true", "1", "on", "yes", "y")


def _load(root: str, *, has_worked: bool) -> tuple[Access, Any]:
    env = os.environ
    for variable in _KEY_VARIABLES:
        if not re.fullmatch(r"[ -~]*", env.get(variable, "")):
            raise StorageError(f"{root}: {variable} holds a line break or another stray character")
    key, secret, token = map(env.get, _KEY_VARIABLES)
    anonymous = is_set("AWS_SKIP_SIGNATURE")
    if key and not secret and not anonymous:
        raise StorageError(f"{root}: AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not")
    keys = Keys(key, secret, token or None) if key and secret and not anonymous else None
    endpoint = next(filter(None, map(env.get, ENDPOINT_VARIABLES)), None)
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")
    needs_keys = keys is None and not anonymous
    credentials = None
    if needs_keys or (not (endpoint and region) and importlib.util.find_spec("botocore")):
        session = require("botocore.session", "s3").Session()
        profile, profile_endpoint = _read_profile(root, session)
        endpoint = endpoint or profile_endpoint
        region = region or profile.get("region")
        if needs_keys:
            credentials, keys = _fetch_keys(root, session, profile, region, has_worked=has_worked)
    if endpoint and not re.fullmatch(r"https?://[!-~]+", endpoint):
        raise StorageError(f"{root}: the S3 endpoint must begin with http:// or https://")
    return Access(endpoint, region or "us-east-1", keys), credentials


def _read_profile(root: str, session: Any) -> tuple[dict[str, Any], str | None]:
    """The selected profile's settings and its endpoint for S3. Keys in the environment need no profile to exist."""
    from botocore import exceptions
    from botocore.configprovider import ConfiguredEndpointProvider

    try:
        profile = session.get_scoped_config()
        return profile, ConfiguredEndpointProvider(session.full_config, profile, "s3", environ={}).provide()
    except exceptions.ProfileNotFound:
        return {}, None
    except exceptions.InvalidConfigError:
        message = f"{root}: the AWS profile {session.profile or 'default'!r} names a [services] section that is absent"
    except exceptions.ConfigParseError as error:
        message = f"{error.kwargs['path']}: this AWS settings file is malformed"
    raise StorageError(message)  # Outside the handler, since the parser's error quotes the line.


def _fetch_keys(
    root: str, session: Any, profile: dict[str, Any], region: str | None, *, has_worked: bool
) -> tuple[Any, Keys]:
    from botocore.config import Config
    from botocore.credentials import create_credential_resolver

    name = session.profile or "default"
    if _needs_mfa(session.full_config["profiles"], name):  # botocore would prompt for a code, on any thread.
        raise _no_credentials(root, name, "it needs an MFA code")
    if "aws_access_key_id" in profile:  # Naming the profile puts its keys before a web identity in the environment.
        session.set_config_variable("profile", name)
    if metadata := os.environ.get("AWS_METADATA_ENDPOINT"):  # obstore's name for it
        session.set_config_variable("ec2_metadata_service_endpoint", metadata)
    session.set_default_client_config(Config(retries={"total_max_attempts": 1}, connect_timeout=5, read_timeout=15))
    try:
        credentials = create_credential_resolver(session, region_name=region or "us-east-1").load_credentials()
        if credentials is not None:
            return credentials, _frozen(credentials)
    except _botocore_errors() as error:
        cause, is_transient = _classify(error, has_worked=has_worked)
    else:
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            if session.profile:
                raise _no_credentials(root, name, "botocore found none")
            raise StorageError(f"{root}: no credentials: {_SET_KEYS}")
        # botocore does not tell a metadata service that is throttling from a machine that has none.
        raise _Outage(f"no credentials in the environment, in ~/.aws or at the metadata service: {_SET_KEYS}")
    if is_transient:
        raise _Outage(f"the service that issues AWS credentials is not available ({cause})")
    raise _no_credentials(root, name, cause)


def _needs_mfa(profiles: dict[str, dict[str, Any]], name: str) -> bool:
    for _ in profiles:  # Source profiles may form a loop.
        profile = profiles.get(name, {})
        if "role_arn" not in profile:
            break
        if "mfa_serial" in profile:
            return True
        name = profile.get("source_profile", "")
    return False


def _frozen(credentials: Any) -> Keys:
    frozen = credentials.get_frozen_credentials()
    keys = Keys(frozen.access_key, frozen.secret_key, frozen.token or None)
    if not all(re.fullmatch(r"[ -~]*", part or "") for part in keys):  # The client would panic on such a header.
        raise ValueError("a key holds a stray character")
    return keys


def _botocore_errors() -> tuple[type[Exception], ...]:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError

    return BotoCoreError, ClientError, ResponseParserError, OSError, ValueError, KeyError, RuntimeError


def _classify(error: Exception, *, has_worked: bool) -> tuple[str, bool]:
    """Why botocore got no keys, and whether that failure is transient."""
    from botocore import exceptions, parsers

    cause = f"botocore failed with {type(error).__name__}"
    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code") or ""
        cause = f"the answer was {status} {code if code.isalpha() else ''}".rstrip()
        return cause, status >= 500 or status in (408, 429) or bool(TRANSIENT_CODES.search(code))
    if isinstance(error, exceptions.CredentialRetrievalError):
        if TRANSIENT_CODES.search(str(error)):
            return cause, True
        if error.kwargs.get("provider") == "custom-process":
            return cause, has_worked
        refusal = re.search(r"non 200 response \(?(40[0134])", str(error))
        return (f"the container's credential service answered {refusal[1]}", False) if refusal else (cause, True)
    transient = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.MetadataRetrievalError
    return cause, isinstance(error, (*transient, parsers.ResponseParserError))


def _no_credentials(root: str, name: str, cause: str) -> StorageError:
    return StorageError(
        f"{root}: the AWS profile {name!r} gives no credentials ({cause}): check its role, sign in with "
        '`aws sso login`, or run `eval "$(aws configure export-credentials --format env)"` first'
    )
