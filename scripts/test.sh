#!/usr/bin/env bash
# Installs what is missing, builds, and runs all tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh build demo test peers cross
make -s -j"$(nproc)" test-programs
scripts/node-packages.sh
make -s unit-test page-test
make -s -j"$(nproc)" fuzz-smoke

as_root=()
((EUID == 0)) || as_root=(sudo)
options=(--python=/usr/bin/python3)

# Gives pytest a path in a conda-forge environment:  add OPTION PATH ENVIRONMENT PACKAGE...
add() {
    local prefix
    prefix=$(scripts/conda-env.sh "${@:3}")
    options+=("$1=$prefix/$2")
}

if command -v micromamba >/dev/null; then
    scripts/packages.sh systems
    # This interpreter compiles while the others are downloaded.
    scripts/musl-python.sh >/dev/null &
    compiling=$!
    for option in --torch-python --python; do
        add "$option" bin/python 3.11 python=3.11 pytorch-cpu numpy pyarrow pandas polars
    done
    for version in 3.8 3.9 3.10 3.12 3.13 3.14 3.15; do
        add --python bin/python "$version" python="$version"
    done
    for version in 3.13 3.14; do
        add --python bin/python "${version}t" python="$version" python-freethreading
    done
    add --unsupported-python bin/python 3.7 python=3.7
    for version in 2.28 2.39; do
        add --glibc x86_64-conda-linux-gnu/sysroot/lib64 "glibc-$version" sysroot_linux-64="$version"
    done
    debian=$("${as_root[@]}" scripts/debian-root.sh trixie python3,libpython3.13)
    newest_glibc=$("${as_root[@]}" scripts/debian-root.sh testing python3)/usr/lib/x86_64-linux-gnu
    wait "$compiling"
    musl=$(scripts/musl-python.sh)
    options+=(--python="$musl/bin/python3" --debian-root="$debian" --glibc="$newest_glibc")
    # This one takes minutes to compile, and has one test.
    if [[ " $* " == *" --every-build "* ]]; then
        clang=$(scripts/clang-python.sh)
        options+=(--clang-python="$clang/bin/python3")
    fi
elif [[ ${CI:-} ]]; then
    echo "$0: CI needs micromamba, to test every supported Python" >&2
    exit 1
else
    echo "Without micromamba, only the distribution's Python is tested."
fi

pytest=("${as_root[@]}" /usr/bin/python3 -B -m pytest "${options[@]}")
if (($#)); then
    "${pytest[@]}" "$@"
else
    "${pytest[@]}" -m parallel -n 4
    "${pytest[@]}" -m 'not parallel and not alone' -n 4 --dist loadfile
    "${pytest[@]}" -m alone
fi
