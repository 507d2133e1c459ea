"""Repacks the static archive as a wheel:  pyheapbpf_wheel.py ARCHIVE WHEEL

The wheel's tags are taken from its file name.
"""

from __future__ import annotations

import base64
import hashlib
import stat
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VERSION = (ROOT / "VERSION").read_text().strip()
NAME = f"pyheapbpf-{VERSION}"
LICENCES = "LICENSE", "NOTICES"


def metadata(*licences: str) -> bytes:
    fields = [
        "Metadata-Version: 2.4",
        "Name: pyheapbpf",
        f"Version: {VERSION}",
        "Summary: A memory profiler for Python processes that are already running",
        *(f"License-File: {name}" for name in licences),
        "Classifier: Operating System :: POSIX :: Linux",
        "Classifier: Programming Language :: C",
        "Classifier: Topic :: Software Development :: Debuggers",
        "Description-Content-Type: text/markdown",
    ]
    return "\n".join([*fields, "", ""]).encode() + (ROOT / "README.md").read_bytes()


def wheel_fields(wheel: Path) -> bytes:
    python, abi, platforms = wheel.stem.split("-")[-3:]
    tags = "".join(f"Tag: {python}-{abi}-{platform}\n" for platform in platforms.split("."))
    return f"Wheel-Version: 1.0\nGenerator: pyheapbpf\nRoot-Is-Purelib: false\n{tags}".encode()


def files_of(archive: Path) -> Iterator[tuple[str, bytes]]:
    """Yields the path in the wheel and the contents of each file.

    lib/ is left out, because systemd does not look for units in a Python environment.
    """
    with tarfile.open(archive) as tree:
        for member in tree:
            if not (file := tree.extractfile(member)):
                continue
            _, folder, path = member.name.split("/", 2)
            if folder == "bin":
                yield f"{NAME}.data/scripts/{path}", file.read()
            elif Path(path).name in LICENCES:
                yield f"{NAME}.dist-info/licenses/{Path(path).name}", file.read()
            elif folder == "share":
                yield f"{NAME}.data/data/share/{path}", file.read()


def record_line(path: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(content)}\n"


def repack(archive: Path, wheel: Path) -> None:
    files = dict(sorted(files_of(archive)))
    files[f"{NAME}.dist-info/METADATA"] = metadata(*LICENCES)
    files[f"{NAME}.dist-info/WHEEL"] = wheel_fields(wheel)
    record = f"{NAME}.dist-info/RECORD"
    files[record] = "".join([*(record_line(*file) for file in files.items()), f"{record},,\n"]).encode()
    with zipfile.ZipFile(wheel, "w") as output:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (stat.S_IFREG | (0o755 if ".data/scripts/" in path else 0o644)) << 16
            output.writestr(entry, content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    repack(*map(Path, sys.argv[1:]))
