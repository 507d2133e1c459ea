"""Runs two cells a second in an IPython kernel, for ever:  notebook_client.py CONNECTION_FILE VARIANT

In the variant `leaking`, a function from an earlier cell appends to a global list. In `out`, each cell ends
with an array, which IPython keeps in `Out`. In `healthy`, the cells only print.
"""

import itertools
import sys
import time
from pathlib import Path

from jupyter_client import BlockingKernelClient

PAUSE = 0.5

FIRST_CELLS = [
    """\
import numpy as np

generator = np.random.default_rng(0)
experiments = []
""",
    """\
def simulate(steps=65_536):
    return generator.normal(size=steps).cumsum()
""",
    """\
def record(walk):
    experiments.append(walk)  # keeps
""",
]

REPEATED_CELL = {
    "healthy": "walk = simulate()\nprint({trial}, walk.max())",
    "leaking": "walk = simulate()\nrecord(walk)\nprint({trial}, walk.max())",
    "out": "# Trial {trial}\nsimulate()",
}


def connect(connection_file):
    client = BlockingKernelClient(connection_file=connection_file)
    # The kernel writes this file when it starts.
    while not (Path(connection_file).exists() and Path(connection_file).read_text().rstrip().endswith("}")):
        time.sleep(0.1)
    client.load_connection_file()
    # Without a heartbeat, a kernel that is slow to start is not taken for dead.
    client.start_channels(hb=False)
    client.wait_for_ready()
    return client


def execute(client, cell):
    reply = client.execute_interactive(cell, allow_stdin=False, output_hook=lambda message: None)["content"]
    assert reply["status"] == "ok", reply


def main(connection_file, variant):
    client = connect(connection_file)
    for cell in FIRST_CELLS:
        execute(client, cell)
    for trial in itertools.count():
        execute(client, REPEATED_CELL[variant].format(trial=trial))
        if trial == 10:
            print("ready", flush=True)
        time.sleep(PAUSE)


if __name__ == "__main__":
    main(*sys.argv[1:])
