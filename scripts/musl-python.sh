#!/usr/bin/env bash
# Prints the directory of a cached CPython for musl, with a shared libpython as on Alpine. The first call builds it
# from the distribution's sources.
set -euo pipefail

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/pyheapbpf/musl
if [[ -e $prefix/.built ]]; then
    echo "$prefix"
    exit
fi
echo "Building CPython for musl" >&2
scripts=$(realpath "$(dirname "$0")")
scratch=$(mktemp -d)
exec 3>&2
trap '(($? == 0)) || tail -n 30 "$scratch/log" >&3; rm -rf "$scratch"' EXIT
cd "$scratch"

build() {
    "$scripts/debian-source.sh" libffi libffi
    "$scripts/debian-source.sh" "$(basename "$(readlink -f /usr/bin/python3)")" python
    # Make the kernel's headers available without exposing glibc's.
    mkdir include
    ln -s /usr/include/linux /usr/include/asm-generic "/usr/include/$(cc -print-multiarch)/asm" include
    export CC="musl-gcc -idirafter $PWD/include" PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig
    MAKEFLAGS="-j$(nproc)"
    export MAKEFLAGS
    (cd libffi && ./configure --prefix="$prefix" --disable-docs --disable-multi-os-directory && make install)
    cd python
    # Keep the build out of Debian's multiarch directories, which hold libraries for glibc.
    sed -i 's/CC --print-multiarch/CC --help | true/' configure
    [[ ! -e setup.py ]] || sed -i '/^        self.add_multiarch_paths()/d' setup.py
    ./configure --prefix="$prefix" --enable-shared --disable-test-modules --without-ensurepip OPT='-O1 -DNDEBUG' \
        CPPFLAGS="-I$prefix/include" LDFLAGS="-L$prefix/lib -Wl,-rpath,$prefix/lib"
    make
    make -j1 install COMPILEALL_OPTS='-x .'
}

rm -rf "$prefix"
(build) >log 2>&1
"$prefix/bin/python3" -c 'import ctypes'
touch "$prefix/.built"
echo "$prefix"
