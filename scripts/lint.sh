#!/usr/bin/env bash
# Checks the folder order, and the format and style of all C, shell, Python and TypeScript.
# ruff and mypy come from conda-forge.
# --no-tidy leaves out `make tidy`, which takes most of the time.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh build test lint
tools=$(scripts/conda-env.sh lint ruff=0.16 mypy=2.3 numpy)/bin

scripts/layers.py
git ls-files -z '*.c' '*.cc' '*.h' | xargs -0 clang-format --dry-run --Werror
[[ ${1:-} == --no-tidy ]] || { make -s -j"$(nproc)" tidy && make -s -j"$(nproc)" ARCH=arm64 tidy; }
shellcheck scripts/*.sh packaging/*.sh packaging/*/*.sh packaging/completion/*.bash .ci/run
"$tools/ruff" check --quiet
"$tools/ruff" format --check --quiet
git ls-files -z '*.py' ':!tests' | xargs -0 "$tools/mypy" --strict
scripts/node-packages.sh
npm run --silent lint
