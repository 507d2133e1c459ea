"""Describes each interpreter that the tests are given."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

from harness import SYSTEM_PYTHON, compile_c, output_of

EMBEDDING_MAIN = "int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }"


@dataclass
class Build:
    executable: str
    config: dict  # from sysconfig.get_config_vars()

    @property
    def name(self):
        """The version, such as 3.12, or 3.14t for a free-threaded build."""
        return self.config["VERSION"] + "t" * self.is_free_threaded

    @property
    def minor(self):
        return int(self.config["VERSION"].split(".")[1])

    @property
    def is_free_threaded(self):
        return bool(self.config.get("Py_GIL_DISABLED"))

    @property
    def is_musl(self):
        return "musl" in self.config["CC"]

    @property
    def shows_pools(self):
        """Whether the read-only mode can see the pools of this build's small-object allocator."""
        return self.minor > 8 and not self.is_free_threaded

    @property
    def label(self):
        return "system-" * (self.executable == SYSTEM_PYTHON) + "musl-" * self.is_musl + self.name

    @property
    def table_name(self):
        """The name of this build in interpreter_table.py."""
        return "system" if self.executable == SYSTEM_PYTHON else "musl" if self.is_musl else self.name

    @property
    def libpython(self):
        name, directory = f"libpython{self.name}.so.1.0", Path(self.config["LIBDIR"])
        candidates = directory / name, directory / self.config["MULTIARCH"] / name
        return next((path for path in candidates if path.exists()), None)

    @functools.cached_property
    def links_libpython(self):
        """Whether the executable is only a main() that calls into libpython."""
        return "libpython" in output_of("readelf", "-d", self.executable)

    @property
    def forms(self):
        return ["program", "libpython"] if self.libpython and not self.links_libpython else ["program"]

    def embed(self, program):
        return compile_c(EMBEDDING_MAIN, program, self.libpython, f"-Wl,-rpath,{self.libpython.parent}")


@functools.cache
def build_of(executable):
    code = "import json, sysconfig; print(json.dumps(sysconfig.get_config_vars(), default=str))"
    return Build(executable, json.loads(output_of(executable, "-c", code)))
