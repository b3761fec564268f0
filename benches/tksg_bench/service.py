"""What HTTP adds to a warm call: python -m tksg_bench.service FILE..."""

import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from urllib3 import encode_multipart_formdata

from tksg.reporter import Reporter

CLIENTS = 32


def main(files: list[Path], repeats: int = 40) -> None:
    """The two take turns. Each request has a connection of its own, and its body is ready beforehand."""
    body, kind = encode_multipart_formdata([("files", (file.name, file.read_bytes())) for file in files])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def post(_: object = None) -> None:
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/v1/reports", body, {"Content-Type": kind})
        if b'"reported"' not in (answer := connection.getresponse().read()):
            sys.exit(answer.decode())
        connection.close()

    with TemporaryDirectory() as folder, Reporter() as reporter:
        (settings := Path(folder, "tksg.toml")).write_text(f'folder = "state"\n[http]\nport = {port}\n')
        command = [sys.executable, "-m", "tksg_cli", "serve", "--config", str(settings)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
            try:
                assert service.stderr
                if not any("Ready." in line for line in service.stderr):
                    sys.exit("The service did not start. Try `tksg serve`.")
                calls, times = (lambda: reporter.report(files), post), list[float]()
                for call in calls * (repeats + 3):
                    start = time.perf_counter()
                    call()
                    times.append(1000 * (time.perf_counter() - start))
                start = time.perf_counter()
                with ThreadPoolExecutor(CLIENTS) as clients:
                    list(clients.map(post, range(2 * CLIENTS)))
                rate = 2 * CLIENTS / (time.perf_counter() - start)
            finally:
                service.terminate()
    python, http = (statistics.median(times[first::2]) for first in (6, 7))
    typer.echo(
        f"{len(body) / 2**20:.1f} MiB: Python {python:.1f} ms, HTTP {http:.1f} ms, {http - python:+.1f} ms. "
        f"With {CLIENTS} clients, {rate:.1f} requests a second."
    )


if __name__ == "__main__":
    typer.run(main)
