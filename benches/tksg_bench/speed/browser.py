"""Chromium, and `tksg review` as a process, for the page's benchmark and its tests."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from tksg.errors import TksgError

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"


def chromium(width: int, height: int) -> webdriver.Chrome:
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        raise TksgError("Install chromium and chromedriver.")
    options = webdriver.ChromeOptions()
    options.binary_location, options.page_load_strategy = binary, "none"
    for flag in [*FLAGS.split(), "--disable-component-update", f"--window-size={width},{height}"]:
        options.add_argument(flag)
    if os.name == "posix" and os.geteuid() == 0:  # Chromium does not start as root with its sandbox
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def until(browser: webdriver.Chrome, expression: str, *arguments: object) -> Any:
    """The expression's value in the page, once it is true."""
    return WebDriverWait(browser, 90, 0.05).until(
        lambda _: browser.execute_script(f"return {expression}", *arguments), expression
    )


def visit(browser: webdriver.Chrome, address: str) -> None:
    """Loads the page afresh, also where only its fragment differs, and returns before it has loaded."""
    browser.get("about:blank")
    until(browser, "location.href == 'about:blank'")
    browser.get(address)
    until(browser, "location.href != 'about:blank'")


@contextmanager
def reviewing(folder: Path, *options: str) -> Iterator[str]:
    """The address that `tksg review` prints. The process is killed at the end."""
    command = [sys.executable, "-m", "tksg_cli", "review", str(folder), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (address := next((line.strip() for line in process.stdout if line.startswith("http")), None)):
                raise TksgError("tksg review did not start.")
            yield address
        finally:
            process.kill()
