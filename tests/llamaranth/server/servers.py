"""The server on a free loopback port: as the command, or in a thread where a test can reach in."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

from llamaranth import open_device
from llamaranth.server.app import Service
from llamaranth.server.hosting import Server, listen, url
from llamaranth.server.worker import Worker
from llamaranth.settings import Settings

KEY = "open-sesame"


@contextmanager
def serve_command(*arguments, environment=None):
    """The process, with its `url` and `port`, and the `notes` that it printed before those."""
    command = [
        sys.executable,
        "-m",
        "llamaranth",
        "serve",
        *map(str, arguments),
        "--http-port",
        "0",
    ]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (environment or {}),
        preexec_fn=hear_interrupts,
    ) as process:
        try:
            process.notes = []
            for line in process.stderr:
                if line.startswith("Serving"):
                    process.url = line.split()[-1]
                    page = process.url.removesuffix("v1")
                    assert process.stderr.readline() == f"Chat in a browser at {page}\n"
                    break
                process.notes.append(line)
            else:
                raise AssertionError(f"the server did not start: {process.notes}")
            process.port = urlsplit(process.url).port
            yield process
        finally:
            process.terminate()


def hear_interrupts():
    """A child of a background job would otherwise ignore them."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def serve_thread(model, *, queue=32, backend="reference", **options):
    """Its `url`, `port`, `service` and `worker`, and the `devices` that it has opened."""
    devices = []

    def opener():
        devices.append(open_device(model, backend))
        return devices[-1]

    with listen("127.0.0.1", 0) as listener, closing(Worker(opener, queue=queue)) as worker:
        usual = {"defaults": Settings(max_tokens=6), "api_key": KEY, "max_request_bytes": 20_000}
        service = Service(model, worker, names=["tiny"], **(usual | options))
        server = Server(service.app, on_shutdown=worker.stop)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            port = listener.getsockname()[1]
            yield SimpleNamespace(
                url=f"{url(listener)}/v1",
                port=port,
                connections=server.server_state.connections,
                service=service,
                worker=worker,
                devices=devices,
            )
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition):
    """The limit only keeps a failure from hanging."""
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.005)
    raise AssertionError("it never happened")
