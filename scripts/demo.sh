#!/usr/bin/env bash
# Installs what is missing, builds, attaches to a small trainer that leaks, and leaves build/heap.svg.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh build demo
make -s -j"$(nproc)"
flamegraph=$(command -v flamegraph.pl || echo /usr/share/perl5/Devel/NYTProf/flamegraph.pl)
as_root=()
((EUID == 0)) || as_root=(sudo)

exec {trainer_output}< <(exec /usr/bin/python3 examples/leaky_trainer.py)
trainer=$!
trap 'kill "$trainer"' EXIT
read -r -u "$trainer_output" greeting
echo "$greeting"

echo "\$ sudo pyheapbpf -p $trainer -d 5 | flamegraph.pl --countname bytes > heap.svg"
"${as_root[@]}" build/pyheapbpf -p "$trainer" -d 5 | perl "$flamegraph" --countname bytes >build/heap.svg
echo "Open $PWD/build/heap.svg in a browser: the widest tower is the leak."
