"""The platform and Python that an archive is for."""

import platform
import re
from dataclasses import dataclass

from packaging.tags import mac_platforms

from tksg.errors import TksgError
from tksg.offline.installer import this_platform, this_python

# platform -> sys_platform, platform_system, platform_machine
PLATFORMS = {
    "linux-x86_64": ("linux", "Linux", "x86_64"),
    "linux-arm64": ("linux", "Linux", "aarch64"),
    "windows-x86_64": ("win32", "Windows", "AMD64"),
    "macos-arm64": ("darwin", "Darwin", "arm64"),
}
GLIBC, MACOS = 28, (14, 0)  # the oldest that ONNX Runtime has wheels for


@dataclass(frozen=True)
class Target:
    platform: str
    python: str

    def __post_init__(self) -> None:
        if self.platform not in PLATFORMS:
            raise TksgError(f"tksg cannot pack for {self.platform}. Choose a --platform among: {', '.join(PLATFORMS)}.")
        if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", self.python):
            raise TksgError(f"--python {self.python} is not a version that tksg runs on. Give 3.11 or a later one so.")

    @property
    def is_here(self) -> bool:
        return (self.platform, self.python) == (this_platform(), this_python())

    @property
    def markers(self) -> dict[str, str]:
        """PEP 508's environment."""
        system, name, machine = PLATFORMS[self.platform]
        return {
            "sys_platform": system,
            "platform_system": name,
            "platform_machine": machine,
            "os_name": "nt" if system == "win32" else "posix",
            "python_version": self.python,
            "python_full_version": platform.python_version() if self.is_here else f"{self.python}.0",
        }

    @property
    def tags(self) -> list[str]:
        """Of the wheels that it can run, the preferred ones first. On Linux, those for an old glibc."""
        system, _, machine = PLATFORMS[self.platform]
        if system == "linux":
            minors = (*range(GLIBC, 4, -1), *range(GLIBC + 1, 50))
            return [*(f"manylinux_2_{minor}_{machine}" for minor in minors), f"manylinux2014_{machine}"]
        return ["win_amd64"] if system == "win32" else list(mac_platforms(MACOS, machine))
