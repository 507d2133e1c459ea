#!/usr/bin/env bash
# Makes the Debian package. Run it in the root of the sources:
#   packaging/deb/build.sh PROGRAM PACKAGE.deb
# For a cross-compiled program, the Makefile sets DEB_HOST_ARCH, STRIP and SYSROOT.
set -euo pipefail
umask 022

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
output=$(realpath "$2") version=$(cat VERSION)
# dpkg's tools expect the package's files under debian/NAME.
tree=$scratch/debian/pyheapbpf
documents=$tree/usr/share/doc/pyheapbpf

# Prints a licence as a paragraph of Debian's copyright format:  licence NAME FILE
licence() {
    printf '\nLicense: %s\n' "$1"
    sed -n '/^Permission/,$p' "$2" | sed 's/^$/./; s/^/ /'
}

packaging/install.sh "$1" "$tree/usr" share/zsh/vendor-completions
{
    cat packaging/deb/copyright
    licence Expat LICENSE
    licence ISC third_party/d3/LICENSE
} >"$documents/copyright"
cp packaging/deb/control "$scratch/debian"

cd "$scratch"
tee debian/changelog >"$documents/changelog" <<END
pyheapbpf ($version) unstable; urgency=medium

  * Version $version.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -uR)
END
gzip -9n "$documents/changelog" "$tree"/usr/share/man/man1/*
"${STRIP:-strip}" --remove-section=.comment "$tree/usr/bin/pyheapbpf"

mkdir "$tree/DEBIAN"
dpkg-shlibdeps ${SYSROOT:+"-S$SYSROOT"} "$tree/usr/bin/pyheapbpf"
dpkg-gencontrol -P"$tree"
(cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-deb --root-owner-group -Zxz --build "$tree" "$output" >/dev/null
