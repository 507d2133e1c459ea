#!/usr/bin/env bash
# Fetches the sources of the static program's LGPL libraries, which must be published along with the program:
#   packaging/static/sources.sh ARCHIVE.tar.gz SOURCES.tar
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
output=$(realpath "$2")
sources=$(tar -xOf "$1" --wildcards '*/NOTICES' | grep -oP ', source: \K(glibc|glib2\.0|elfutils|libbpf)=.*' | sort -u)

# apt uses temporary package lists, so that the system's configuration needs no deb-src lines.
cd "$scratch"
mkdir -p lists/partial library-sources
# shellcheck disable=SC2016 # These are apt's variables.
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Created-By: Packages' 'Component: main' \
    "Origin: $(sed -n 's/^ID=\(.\)/\u\1/p' /etc/os-release)" | sort -u >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
(cd library-sources && xargs "${apt[@]}" source --download-only <<<"$sources")
tar -cf "$output" --owner=0 --group=0 library-sources
