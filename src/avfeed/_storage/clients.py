"""Creates obstore clients, and caches them until their settings or credentials change."""

import os
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any, NamedTuple

from avfeed._base.errors import StorageError
from avfeed._base.lru import LRU
from avfeed._storage import s3_requests
from avfeed._storage.aws import Access, Account, is_set
from avfeed._storage.failures import retry_seconds
from avfeed._storage.obstore_fork import obstore

_SETTINGS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AVFEED_RETRY_SECONDS")
_UPLOAD_RETRIES = 8
# obstore asks for keys again when under five minutes are left, so this makes it ask once a minute.
_KEYS_LAST = timedelta(minutes=6)

_cache = LRU(256)  # clients and accounts
_inherited: list[LRU] = []  # Never freed: that would call on threads which only the parent has.
_regions: dict[tuple[str, str | None], str] = {}  # (bucket, endpoint) -> the region that the store has named


class Client(NamedTuple):
    """An obstore store for a bucket or a web server, with what it was made from."""

    store: Any
    root: str
    identity: tuple[Any, ...]
    account: Account | None  # only for S3
    access: Access | None

    @property
    def bucket(self) -> str:
        return self.root.partition("://")[2]

    def renew(self) -> None:
        """After a refusal, have the next client read its credentials again."""
        if self.account:
            self.account.renew(self.root, self.access)
        elif _cache.peek(self.identity) is self.store and not self.root.startswith("http"):
            _cache.forget(self.identity)

    def learn_region(self, key: str) -> bool:
        """Ask where the bucket is, and say whether the next client will be for another region than this one."""
        if self.access is None:
            return False
        used = self.identity[-1]
        place = self.root, self.access.endpoint
        is_new = _regions.get(place, used) == used
        if is_new and (region := s3_requests.region_of(self.access._replace(region=used), self.bucket, key)):
            _regions[place] = region
        return bool(_regions.get(place, used) != used)

    def list_page(self, query: dict[str, str]) -> tuple[list[dict[str, Any]], str | None]:
        """A page of an S3 listing that may hold keys which obstore refuses, and the token for the next."""
        assert self.access is not None
        return s3_requests.list_page(self.access._replace(region=self.identity[-1]), self.bucket, query)


def is_s3(url: str) -> bool:
    return url[:6].lower().startswith(("s3://", "s3a://"))


def client_for(root: str, *, uploads: bool = False) -> Client:
    """The client for `scheme://bucket`. One for `uploads` has other time limits, and retries a part by itself."""
    settings = tuple(map(os.environ.get, _SETTINGS))
    account = access = region = None
    if is_s3(root):
        account = _cache.get(settings, Account)
        access = account.access(root)
        region = _regions.get((root, access.endpoint), access.region)
    identity = root, uploads, settings, access, region
    store = _cache.get(identity, lambda: _connect(root, uploads, account, access, region))
    return Client(store, root, identity, account, access)


def forget_clients() -> None:
    """Drop the clients, so that the next request reads the settings again."""
    _cache.clear()
    _regions.clear()


def _connect(root: str, uploads: bool, account: Account | None, access: Access | None, region: str | None) -> Any:
    stores, errors = obstore("store"), obstore("exceptions")
    config = _upload_limits() if uploads else _read_limits()
    is_plain_azure = root.startswith(("az", "abfs")) and is_set("AZURE_ALLOW_HTTP")  # Our options replace obstore's.
    if ((access and access.endpoint) or root).startswith("http://") or is_plain_azure:
        config["client_options"]["allow_http"] = True
    if account and access:
        config["region"] = region
        if access.endpoint:
            config["endpoint"] = access.endpoint
        if access.keys is None:
            config["skip_signature"] = True
        elif access.keys.access_key != os.environ.get("AWS_ACCESS_KEY_ID"):  # obstore reads those itself.
            config["credential_provider"] = partial(_current_keys, account, root)
    try:
        if root == "file://":
            return stores.LocalStore()
        if root.startswith(("http://", "https://")):  # `from_url` would guess at S3 or Azure from the host's name.
            return stores.HTTPStore.from_url(root, **config)
        return stores.from_url(root, **config)
    except (errors.BaseError, ValueError):
        pass
    raise StorageError(
        f"{root}: cannot connect: the scheme is not one of s3, gs, az, abfs, http, https and file, "
        "or the store's settings in the environment are incomplete"
    )


def _read_limits() -> dict[str, Any]:
    silence = timedelta(seconds=min(max(retry_seconds() / 4, 1), 15))
    return {
        "client_options": {"read_timeout": silence, "timeout": timedelta(minutes=5)},
        "retry_config": {"max_retries": 0},
    }


def _upload_limits() -> dict[str, Any]:
    """No `read_timeout`, which also runs while a body is sent. The pauses between retries add up to `retry_seconds`."""
    longest = timedelta(seconds=max(retry_seconds() / _UPLOAD_RETRIES, 0.002))
    backoff = {"init_backoff": min(timedelta(seconds=0.1), longest / 2), "max_backoff": longest, "base": 3}
    return {
        "client_options": {"timeout": timedelta(minutes=10)},
        "retry_config": {"max_retries": _UPLOAD_RETRIES, "retry_timeout": timedelta(minutes=5), "backoff": backoff},
    }


def _current_keys(account: Account, root: str) -> dict[str, Any]:
    """obstore's credential provider. Through it an upload that outlasts its keys gets new ones."""
    keys = account.access(root).keys
    assert keys is not None
    return {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "token": keys.token,
        "expires_at": datetime.now(timezone.utc) + _KEYS_LAST,
    }


def _after_fork() -> None:
    global _cache
    _inherited.append(_cache)
    _cache = LRU(256)


os.register_at_fork(after_in_child=_after_fork)
