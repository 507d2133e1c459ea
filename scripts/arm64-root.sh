#!/usr/bin/env bash
# Prints the directory of a cached arm64 Debian system, and unpacks it first if need be. No arm64 program is run.
#   scripts/arm64-root.sh build     the libraries that `make ARCH=arm64` compiles against
#   scripts/arm64-root.sh guest     the root file system of the guest tests, with a kernel, Python and PyTorch
set -euo pipefail
cd "$(dirname "$0")/.."

packages=libbpf-dev,libelf-dev,libdw-dev,libcapstone-dev,libevent-dev,libglib2.0-dev,libjson-c-dev,libprotobuf-c-dev
packages+=,zlib1g-dev,libbz2-dev,liblzma-dev,libncurses-dev,libcmocka-dev,libc6-dev,libstdc++6
case ${1:-} in
build) ;;
guest)
    packages+=,'?essential',mawk,mount,procps,binutils,busybox-static,linux-image-arm64,libjemalloc2,libtcmalloc-minimal4
    packages+=,python3,libpython3.11,python3-pytest,python3-selenium,python3-yaml,python3-numpy,python3-torch,python3-greenlet,libmimalloc2.0
    ;;
*)
    echo "usage: $0 build|guest" >&2
    exit 2
    ;;
esac

root=${XDG_CACHE_HOME:-$HOME/.cache}/pyheapbpf/arm64-$1
if [[ $(cat "$root/.packages" 2>/dev/null) != "$packages" ]]; then
    echo "Unpacking Debian's arm64 packages into $root" >&2
    scripts/packages.sh cross >&2
    rm -rf --one-file-system "$root"
    mkdir -p "$root"
    mmdebstrap --quiet --variant=extract --arch=arm64 --skip=check/qemu,essential/unlink,cleanup/apt/cache \
        --include="$packages" bookworm "$root" >&2
    # The linker would follow an absolute link into the host's own files.
    find "$root"/{usr/,}lib -type l -lname '/*' -printf '%p\n%l\n' | while read -r link && read -r target; do
        ln -sfnr "$root$target" "$link"
    done
    if [[ $1 == build ]]; then
        # The .deb's dependencies and the static program's licence notices are worked out from these lists.
        mkdir "$root/DEBIAN"
        for deb in "$root"/var/cache/apt/archives/*.deb; do
            dpkg-deb --info "$deb" symbols >>"$root/DEBIAN/symbols" 2>/dev/null || true
            dpkg-deb --info "$deb" shlibs >>"$root/DEBIAN/shlibs" 2>/dev/null || true
            # shellcheck disable=SC2016 # These are dpkg's variables.
            { dpkg-deb --showformat '${source:Package}=${source:Version}\n' --show "$deb" && dpkg-deb --fsys-tarfile "$deb" | tar -t; } \
                >"$root/DEBIAN/$(dpkg-deb --field "$deb" Package).files"
        done
    else
        # These stand in for the packages' install scripts.
        cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
        cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
        ln -s mawk "$root/usr/bin/awk"
        ln -sfr "$root"/usr/lib/aarch64-linux-gnu/{blas/libblas,lapack/liblapack}.so.3 "$root/usr/lib"
        /usr/bin/python3 -m compileall -q -j0 -s "$root" -p / "$root"/usr/lib/python3* >/dev/null || true
    fi
    rm "$root"/var/cache/apt/archives/*.deb
    echo "$packages" >"$root/.packages"
fi
echo "$root"
