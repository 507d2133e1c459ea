#!/usr/bin/env bash
# Profiles real jobs of Lightning, Hugging Face's Trainer, torchrun, gunicorn and an IPython kernel, each
# healthy and with a leak, and scans the native memory of other libraries.
# The frameworks come from conda-forge. Arguments go to pytest:
#   scripts/frameworks.sh -n 5
#   RUNS=2 scripts/frameworks.sh -k gunicorn
# Each healthy job is profiled RUNS times (20 by default), for 15 s each.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh build test frameworks
prefix=$(scripts/conda-env.sh frameworks python=3.12 pytorch-cpu lightning torchmetrics transformers \
    accelerate gunicorn ipykernel jupyter_client pandas polars matplotlib-base protobuf datasets)
make -s -j"$(nproc)"

as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" env FRAMEWORKS_PYTHON="$prefix/bin/python" ${RUNS:+"RUNS=$RUNS"} \
    /usr/bin/python3 -B -m pytest tests/frameworks/check_*.py "$@"
