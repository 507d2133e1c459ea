#!/usr/bin/env bash
# Runs the tests that read torch's C++ objects with the oldest and the newest torch 2 from conda-forge.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh build test
make -s -j"$(nproc)" test-programs

as_root=()
((EUID == 0)) || as_root=(sudo)
for prefix in "$(scripts/conda-env.sh torch-2.0 python=3.10 'pytorch=2.0.0=cpu*' 'numpy<2')" \
    "$(scripts/conda-env.sh torch-2.14 python=3.13 pytorch-cpu=2.14 numpy)"; do
    "${as_root[@]}" /usr/bin/python3 -B -m pytest --torch-python="${prefix:?}/bin/python" \
        tests/scan tests/leaks -k 'autograd or tensor or graph_that_grows or weights_belong' "$@"
done
