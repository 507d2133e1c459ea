#!/usr/bin/env bash
# Prints the licences of the libraries in a static program, from the packages that they came in:
#   packaging/static/notices.sh LINKER_TRACE
set -euo pipefail

heading() {
    printf '\n\n======== %s\n\n' "$*"
}

echo "This build of pyheapbpf has the libraries below linked into it. Some are under the GNU LGPL, and"
echo "the manual's internals/packaging.md says how to link the program with versions of your own."
echo "They are unchanged from"
sed -n 's/^PRETTY_NAME="\(.*\)"/\1./p' /etc/os-release
echo "There, \`apt-get source NAME=VERSION\` fetches the source that each heading names."

# Prints "PACKAGE SOURCE=VERSION ROOT" for a library. A library that was built locally belongs to no package, and
# whoever built it must add its notice. scripts/arm64-root.sh lists the packages of a SYSROOT.
describe() {
    local package
    if [[ ${SYSROOT:-} && $1 == "$SYSROOT"/* ]]; then
        package=$(grep -lxF ".${1#"$SYSROOT"}" "$SYSROOT"/DEBIAN/*.files)
        echo "$(basename "$package" .files) $(head -1 "$package") $SYSROOT"
    elif package=$(dpkg-query --search "$1"); then
        # shellcheck disable=SC2016 # These are dpkg's variables.
        dpkg-query --show -f '${Package} ${source:Package}=${source:Version}\n' "${package%%: *}"
    fi
}

packages=$(grep '\.a$' "$1" | xargs -d '\n' realpath | sort -u | while read -r library; do describe "$library"; done | sort -u)
if [[ ! $packages ]]; then
    echo "$0: dpkg knows none of the libraries; package the static program on Debian or Ubuntu" >&2
    exit 1
fi

notices=()
while read -r package source root; do
    heading "$package, source: $source"
    notices+=("$root/usr/share/doc/$package/copyright")
    cat "${notices[-1]}"
done <<<"$packages"

# Debian's notices refer to these files, which other systems lack, so their text is included.
for licence in /usr/share/common-licenses/*; do
    if grep -qwF "$licence" "${notices[@]}"; then
        heading "$licence"
        cat "$licence"
    fi
done
