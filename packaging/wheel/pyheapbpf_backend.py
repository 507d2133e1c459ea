"""The PEP 517 build backend, which pip calls in the root of the sources. It runs make."""

from __future__ import annotations

import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from pyheapbpf_wheel import NAME, metadata

ADVICE = """
pyheapbpf could not be built. It is a C program, and needs Debian or Ubuntu with make, compilers and
some libraries. In a checkout, `scripts/packages.sh build` installs them. Or install the wheel of a release,
which needs none of that and runs on any distribution."""


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    # conda's compiler packages set an unrelated BUILD variable in the environment, so it is overridden.
    settings = "BUILD=build", f"PYTHON={shlex.quote(sys.executable)}"
    try:
        subprocess.run(["make", "-s", f"-j{len(os.sched_getaffinity(0))}", *settings, "wheel"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{error}\n{ADVICE}")
    [wheel] = Path("build/dist").glob(f"{NAME}-*.whl")
    shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name = f"{NAME}.tar.gz"
    with tarfile.open(Path(sdist_directory, name), "w:gz") as archive:
        for path in subprocess.check_output(["git", "ls-files", "-z"], text=True).split("\0")[:-1]:
            archive.add(path, f"{NAME}/{path}")
        fields = metadata("LICENSE")
        entry = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        entry.size = len(fields)
        archive.addfile(entry, io.BytesIO(fields))
    return name
