"""Headless Chromium, driven through its DevTools pipe. It opens local files, and no host name resolves in it."""

import base64
import contextlib
import fcntl
import json
import os
import signal
from itertools import count

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--disable-breakpad",
    "--no-first-run",
    "--no-sandbox",  # which cannot start as root or in most containers
    "--disable-features=IsolateSandboxedIframes",  # so that one session reaches into a page's frames
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--mute-audio",
    "--hide-scrollbars",
]


class Browser:
    def __init__(self, program, profile):
        (commands, ours), (answers, theirs) = os.pipe(), os.pipe()
        # Chromium reads descriptor 3 and writes 4; copies above those cannot be overwritten on the way there.
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (commands, theirs)]
        actions = [(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(ends, 3)]
        actions += [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
        arguments = [program, *FLAGS, f"--user-data-dir={profile}", "about:blank"]
        environment = {**os.environ, "HOME": str(profile)}
        self._pid = os.posix_spawn(program, arguments, environment, file_actions=actions, setpgroup=0)
        for end in commands, theirs, *ends:
            os.close(end)
        self._out, self._in, self._unread = ours, answers, b""
        self._ids, self._session, self.events = count(1), None, []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in "Page", "Network", "Log", "Runtime":
            self.call(f"{domain}.enable")

    def _read(self):
        while b"\0" not in self._unread:
            if not (more := os.read(self._in, 1 << 20)):
                raise EOFError("the browser has ended")
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params}
        with open(self._out, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(request | ({"sessionId": self._session} if self._session else {})).encode() + b"\0")
        while (message := self._read()).get("id") != request["id"]:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def open(self, path, *, width=1280, height=900, scheme="light", scale=1):
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=scale, mobile=False
        )
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events = []
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.events.append(self._read())

    def seen(self, method):
        """The events of one kind since the page was opened."""
        return [event["params"] for event in self.events if event.get("method") == method]

    def run(self, script, **where):
        """The value of an expression, or of its promise."""
        result = self.call(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True, userGesture=True, **where
        )
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._out)
        os.close(self._in)
