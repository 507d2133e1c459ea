#!/usr/bin/env bash
# Prints the directory of a cached CPython that is built with clang and link-time optimisation, and stripped.
# allocate_from_new_pool is inlined, as in clang's profile-guided builds such as python-build-standalone's. The first
# call builds it from the distribution's sources.
set -euo pipefail

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/pyheapbpf/clang
if [[ -e $prefix/.built ]]; then
    echo "$prefix"
    exit
fi
echo "Building CPython with clang" >&2
scripts=$(realpath "$(dirname "$0")")
scratch=$(mktemp -d)
exec 3>&2
trap '(($? == 0)) || tail -n 30 "$scratch/log" >&3; rm -rf "$scratch"' EXIT
cd "$scratch"

build() {
    "$scripts/debian-source.sh" "$(basename "$(readlink -f /usr/bin/python3)")" python
    cd python
    sed -i -e 's/^allocate_from_new_pool(/__attribute__((always_inline)) &/' \
        -e 's/^new_arena(/__attribute__((noinline)) &/' Objects/obmalloc.c
    ./configure --prefix="$prefix" --with-lto=thin --disable-test-modules --without-ensurepip \
        --without-static-libpython CC=clang OPT='-O0 -DNDEBUG' LDFLAGS='-s -fuse-ld=lld -Wl,--lto-O1'
    # Only the allocator needs to be optimised. Optimising everything would take five minutes.
    make Objects/obmalloc.o OPT='-O3 -DNDEBUG'
    make -j"$(nproc)"
    make install COMPILEALL_OPTS='-x .'
}

rm -rf "$prefix"
(build) >log 2>&1
"$prefix/bin/python3" -c 'import ctypes'
touch "$prefix/.built"
echo "$prefix"
