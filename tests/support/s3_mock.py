"""A small S3 and web server on loopback, for the faults that a real one cannot be made to show."""

import contextlib
import hashlib
import http.server
import os
import re
import threading
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest

from avfeed._storage import forget_remote


class MockStore(http.server.ThreadingHTTPServer):
    """All buckets hold the same `objects`. A `hook` that answers a request returns true."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.parts, self.archived = {}, {}, set()
        self.may_list, self.page = True, 1000
        self.hook = lambda request: False
        self.log, self.connections = [], 0

    def put_folder(self, folder, prefix):
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        self.objects |= {f"{prefix}/{path.relative_to(folder)}": path.read_bytes() for path in files}
        return f"s3://b/{prefix}"

    def handle_error(self, request, client_address):
        """Clients hang up on the faults that they are given."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def log_message(self, *_):
        pass

    @property
    def signer(self):
        """The access key and the region of the request's signature."""
        match = re.search(r"Credential=([^/]+)/\d+/([^/]+)/", self.headers.get("Authorization", ""))
        return match.groups() if match else (None, None)

    def reply(self, status, body=b"", **headers):
        body = body.encode() if isinstance(body, str) else body
        self.send_response_only(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True

    def error(self, status, code, **headers):
        return self.reply(status, f"<Error><Code>{code}</Code></Error>", **headers)

    def serve(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))
        self.key = unquote(url.path, errors="surrogateescape")[1:].partition("/")[2]
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.log.append((self.command, self.path))
        if self.server.hook(self):
            return
        if self.command in ("PUT", "POST", "DELETE"):
            self.change()
        elif "list-type" in self.query:
            self.list()
        else:
            self.read()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def read(self):
        data = self.server.objects.get(self.key)
        if data is None:
            return self.error(404, "NoSuchKey") if self.server.may_list else self.error(403, "AccessDenied")
        if self.key in self.server.archived and self.command == "GET":
            return self.error(403, "InvalidObjectState")
        meta = {"ETag": _tag(data), "Last_Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self.reply(200, data, **meta)
        start, stop = int(span[1]), min(int(span[2]) + 1, len(data))
        if start >= len(data):
            return self.error(416, "InvalidRange")
        return self.reply(206, data[start:stop], Content_Range=f"bytes {start}-{stop - 1}/{len(data)}", **meta)

    def list(self):
        store, query = self.server, self.query
        if not store.may_list:
            return self.error(403, "AccessDenied")
        prefix, after = query.get("prefix", ""), query.get("start-after", "")
        keys = [key for key in sorted(store.objects) if key.startswith(prefix) and key > after]
        below = {key for key in keys if "delimiter" in query and "/" in key[len(prefix) :]}
        keys = [key for key in keys if key not in below]
        start = int(query.get("continuation-token", 0))
        encode = quote_plus if "encoding-type" in query else escape
        rows = [
            f"<Contents><Key>{encode(key)}</Key><Size>{len(store.objects[key])}</Size>"
            f"<LastModified>2024-01-01T00:00:00.000Z</LastModified><ETag>{_tag(store.objects[key])}</ETag></Contents>"
            for key in keys[start : start + store.page]
        ]
        folders = {key[: key.index("/", len(prefix)) + 1] for key in below}
        rows += [f"<CommonPrefixes><Prefix>{encode(folder)}</Prefix></CommonPrefixes>" for folder in sorted(folders)]
        if start + store.page < len(keys):
            rows.append(f"<NextContinuationToken>{start + store.page}</NextContinuationToken>")
        if "encoding-type" in query:
            rows.append("<EncodingType>url</EncodingType>")
        return self.reply(200, f'<ListBucketResult xmlns="urn:s3">{"".join(rows)}</ListBucketResult>')

    def change(self):
        store, query = self.server, self.query
        if "uploads" in query:
            store.parts.clear()
            return self.reply(200, "<Result><UploadId>1</UploadId></Result>")
        if "partNumber" in query:
            store.parts[int(query["partNumber"])] = self.body
        elif self.command == "PUT":
            store.objects[self.key] = self.body
        elif self.command == "POST" and "uploadId" in query:
            store.objects[self.key] = b"".join(part for _, part in sorted(store.parts.items()))
        return self.reply(200, '<Result><ETag>"1"</ETag></Result>', ETag='"1"')


def _tag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


@contextlib.contextmanager
def running_mock(home):
    """A new store, with this process's endpoints for S3, STS and instance metadata all pointing at it."""
    with MockStore() as store:
        threading.Thread(target=store.serve_forever, args=(0.01,), daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "AZURE_", "GOOGLE_"))}
        endpoints = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_EC2_METADATA_SERVICE_ENDPOINT")
        env |= dict.fromkeys((*endpoints, "AWS_METADATA_ENDPOINT"), store.url) | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_CONFIG_FILE": f"{home}/config",
            "AWS_SHARED_CREDENTIALS_FILE": f"{home}/credentials",
            "BOTO_CONFIG": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        forget_remote()
        try:
            with mock.patch.dict(os.environ, env, clear=True):
                yield store
        finally:
            store.shutdown()
            forget_remote()


@pytest.fixture
def store(tmp_path, empty_cache):
    pytest.importorskip("obstore")
    with running_mock(tmp_path) as store:
        yield store
