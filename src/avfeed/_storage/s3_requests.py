"""Two requests to S3 that obstore cannot make: for a bucket's region, and for a listing with any keys in it."""

import os
import re
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode

from avfeed._base.errors import require
from avfeed._storage.aws import Access, is_set


def region_of(access: Access, bucket: str, key: str) -> str | None:
    """The region that the store names for a bucket, as it does even in a refusal."""
    status, headers, _ = _send(access, "HEAD", bucket, quote(key))
    region = headers.get("x-amz-bucket-region", "")
    if not region and (status >= 500 or status == 429):
        raise OSError(f"status code: {status}")
    return region if re.fullmatch(r"[a-z0-9-]+", region) else None


def list_page(access: Access, bucket: str, query: dict[str, str]) -> tuple[list[dict[str, Any]], str | None]:
    """One page of ListObjectsV2: the objects as obstore describes them, and the token for the next page."""
    from xml.etree import ElementTree

    text = urlencode({"list-type": "2", "encoding-type": "url", **query}, quote_via=quote)
    status, _, body = _send(access, "GET", bucket, f"?{text}")
    if status != 200:
        raise OSError(f"status code: {status} {body.decode(errors='replace')}")
    try:
        page = ElementTree.fromstring(body)
    except ElementTree.ParseError:
        raise OSError("IncompleteBody") from None
    decode = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
    objects = [
        {
            "path": decode(entry.findtext("{*}Key", "")),
            "size": int(entry.findtext("{*}Size", "")),
            "e_tag": entry.findtext("{*}ETag"),
            "last_modified": datetime.fromisoformat(entry.findtext("{*}LastModified", "")[:19] + "+00:00"),
        }
        for entry in page.iterfind("{*}Contents")
    ]
    return objects, page.findtext("{*}NextContinuationToken")


def _send(access: Access, method: str, bucket: str, rest: str) -> tuple[int, Any, bytes]:
    """The status, headers and body of the reply. A failure to get one is an OSError."""
    import http.client
    import urllib.request

    base = (access.endpoint or f"https://s3.{access.region}.amazonaws.com").rstrip("/")
    if not (access.endpoint and is_set("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")):
        base += f"/{bucket}"
    url = f"{base}/{rest}"
    pays = is_set("AWS_REQUEST_PAYER") or os.environ.get("AWS_REQUEST_PAYER", "").lower() == "requester"
    headers = {"x-amz-request-payer": "requester"} if pays else {}
    if access.keys:
        signed = require("botocore.awsrequest", "s3").AWSRequest(method, url, headers)
        require("botocore.auth", "s3").S3SigV4Auth(access.keys, "s3", access.region).add_auth(signed)
        headers = dict(signed.headers)
    # This opener has no handler for errors or redirects, so it returns every reply as it is.
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
        opener.add_handler(handler())
    try:
        with opener.open(urllib.request.Request(url, headers=headers, method=method), timeout=15) as reply:
            return reply.status, reply.headers, reply.read()
    except http.client.HTTPException:
        raise OSError("IncompleteBody") from None
