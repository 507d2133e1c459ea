#!/usr/bin/env bash
# Installs the npm packages that the lint and the tests use, unless they are up to date.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh node
[[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --silent --no-audit --no-fund --ignore-scripts
