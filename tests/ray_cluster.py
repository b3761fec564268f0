"""As a script, inside a network of its own: reports a folder on a local Ray cluster, and kills the worker part-way."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

import psutil

from servers import until


def workers():
    own = os.readlink("/proc/self/ns/net")  # noqa: PTH115
    found = (p for p in psutil.process_iter(["cmdline"]) if "ray::_draft" in (p.info["cmdline"] or ()))
    return [p for p in found if os.readlink(f"/proc/{p.pid}/ns/net") == own]  # noqa: PTH115


if __name__ == "__main__":
    films, out, scratch = map(Path, sys.argv[1:])
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    options = "--head --block --node-ip-address 127.0.0.1 --num-cpus 1 --disable-usage-stats --include-dashboard false"
    command = [Path(sys.executable).with_name("ray"), "start", *options.split(), "--object-store-memory", "300000000"]
    head = subprocess.Popen([*command, "--temp-dir", scratch], stdout=subprocess.DEVNULL)
    try:
        until((scratch / "ray_current_cluster").exists)
        address = (scratch / "ray_current_cluster").read_text()
        run = subprocess.Popen([sys.executable, "-m", "tksg_cli", "report", films, "--out", out, "--ray", address])
        (worker,) = until(lambda: (out / "reports.jsonl").read_bytes() and workers())
        worker.kill()
        print("killed with", len((out / "reports.jsonl").read_bytes().splitlines()), "done; status", run.wait(180))
    finally:
        head.terminate()
        head.wait()
