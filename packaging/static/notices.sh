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

# A library that was built locally belongs to no package. Whoever built it must add its notice.
packages=$(grep '\.a$' "$1" | xargs -d '\n' realpath | sort -u | { xargs -d '\n' dpkg-query --search || true; } |
    cut -d: -f1 | sort -u)
if [[ ! $packages ]]; then
    echo "$0: dpkg knows none of the libraries; package the static program on Debian or Ubuntu" >&2
    exit 1
fi

notices=()
for package in $packages; do
    # shellcheck disable=SC2016 # These are dpkg's variables.
    heading "$package, source: $(dpkg-query --show -f '${source:Package}=${source:Version}' "$package:amd64")"
    notices+=("/usr/share/doc/$package/copyright")
    cat "${notices[-1]}"
done

# Debian's notices refer to these files, which other systems lack, so their text is included.
for licence in /usr/share/common-licenses/*; do
    if grep -qwF "$licence" "${notices[@]}"; then
        heading "$licence"
        cat "$licence"
    fi
done
