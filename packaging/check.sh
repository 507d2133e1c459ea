#!/usr/bin/env bash
# Builds the packages, installs each in every supported way (including the slow ways), and profiles a process with
# each installation. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh build test packages
make -s -j"$(nproc)" dist

as_root=()
((EUID == 0)) || as_root=(sudo)
debian=$("${as_root[@]}" scripts/debian-root.sh trixie python3,libpython3.13)
"${as_root[@]}" /usr/bin/python3 -B -m pytest --debian-root="$debian" \
    tests/packaging/test_packages.py tests/packaging/installs.py "$@"
