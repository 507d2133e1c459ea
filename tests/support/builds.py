"""What is known of each interpreter that the tests are given."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

from harness import SYSTEM_PYTHON, compile_c, output_of

EMBEDDING_MAIN = "int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }"


@dataclass
class Build:
    executable: str
    facts: dict

    @property
    def name(self):
        """Such as 3.14t."""
        return self.facts["VERSION"] + "t" * self.is_free_threaded

    @property
    def minor(self):
        return int(self.facts["VERSION"].split(".")[1])

    @property
    def is_free_threaded(self):
        return bool(self.facts.get("Py_GIL_DISABLED"))

    @property
    def is_musl(self):
        return "musl" in self.facts["CC"]

    @property
    def shows_pools(self):
        """To a profiler that only reads."""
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
        name, directory = f"libpython{self.name}.so.1.0", Path(self.facts["LIBDIR"])
        places = directory / name, directory / self.facts["MULTIARCH"] / name
        return next((path for path in places if path.exists()), None)

    @functools.cached_property
    def is_only_a_main(self):
        """For its library."""
        return "libpython" in output_of("readelf", "-d", self.executable)

    @property
    def forms(self):
        return ["program", "libpython"] if self.libpython and not self.is_only_a_main else ["program"]

    def embed(self, program):
        return compile_c(EMBEDDING_MAIN, program, self.libpython, f"-Wl,-rpath,{self.libpython.parent}")


@functools.cache
def build_of(executable):
    code = "import json, sysconfig; print(json.dumps(sysconfig.get_config_vars(), default=str))"
    return Build(executable, json.loads(output_of(executable, "-c", code)))
