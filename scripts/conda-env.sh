#!/usr/bin/env bash
# Prints the directory of a cached conda-forge environment, and creates it first if need be:
#   scripts/conda-env.sh NAME PACKAGE...
set -euo pipefail

name=$1
shift
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/pyheapbpf/$name
if [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]]; then
    echo "Installing $* from conda-forge" >&2
    rm -rf "$prefix"
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$prefix" "$@" >&2
    echo "$*" >"$prefix/.packages"
fi
echo "$prefix"
