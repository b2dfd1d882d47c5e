"""An HTTP proxy on loopback that adds delay and faults in front of an S3 server, and records what passes."""

import collections
import contextlib
import http.client
import http.server
import threading
import time
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    range: str | None
    size: int


class Proxy(http.server.ThreadingHTTPServer):
    """Set `delay` (seconds a request), queue `faults` for the next requests, or set `outage` for all of them.

    To hold requests until some event, set `wait` to a function of the request's path.

    A fault is a status, "cut" (half the body), "drop" (no reply), "hang" (silence), "echo" (a 403 that quotes the
    request's headers, as S3 does), or None (no fault).
    """

    request_queue_size = 256

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = upstream_port
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.lock = threading.Lock()
        self.in_flight = 0
        self.reset()

    def reset(self):
        self.delay = 0.0
        self.faults = collections.deque()
        self.outage = None
        self.log = collections.deque(maxlen=100_000)
        self.most_in_flight = 0
        self.wait = lambda path: time.sleep(self.delay)

    def gather(self, count):
        """Hold requests until `count` are in flight, or for a minute."""
        enough = threading.Event()

        def wait(path):
            if self.in_flight < count:
                enough.wait(60)
            enough.set()

        self.wait = wait

    def handle_error(self, request, client_address):
        """Clients hang up on the faults that they are given."""


@contextlib.contextmanager
def running_proxy(upstream_port):
    with Proxy(upstream_port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port, timeout=60)

    def finish(self):
        self.upstream.close()
        super().finish()

    def log_message(self, *_):
        pass

    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            fault = proxy.faults.popleft() if proxy.faults else proxy.outage
            proxy.in_flight += 1
            proxy.most_in_flight = max(proxy.most_in_flight, proxy.in_flight)
        try:
            proxy.wait(self.path)
            status, headers, data = self.answer(fault, body)
        finally:
            with proxy.lock:
                proxy.in_flight -= 1
        proxy.log.append(Request(self.command, self.path, self.headers.get("Range"), len(data)))
        self.close_connection = fault in ("cut", "drop", "hang")
        if fault == "hang":
            self.rfile.read(1)  # Until the client gives up.
        elif fault != "drop":
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    def answer(self, fault, body):
        if fault in (None, "cut"):
            self.upstream.request(self.command, self.path, body or None, dict(self.headers))
            reply = self.upstream.getresponse()
            data = reply.read()
            headers = [pair for pair in reply.getheaders() if pair[0].lower() != "transfer-encoding"]
            if reply.getheader("Content-Length") is None:
                headers.append(("Content-Length", str(len(data))))
            return reply.status, headers, data
        code, quote = ("SignatureDoesNotMatch", self.headers) if fault == "echo" else ("InternalError", "")
        data = f"<Error><Code>{code}</Code><CanonicalRequest>{quote}</CanonicalRequest></Error>".encode()
        return fault if isinstance(fault, int) else 403, [("Content-Length", str(len(data)))], data

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
