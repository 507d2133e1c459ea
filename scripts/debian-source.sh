#!/usr/bin/env bash
# Unpacks the upstream sources of one of the distribution's packages into a new directory:
#   scripts/debian-source.sh PACKAGE DIRECTORY
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial" "$scratch/sources" "$2"
# shellcheck disable=SC2016 # These are apt's variables.
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Created-By: Packages' 'Component: main' \
    "Origin: $(sed -n 's/^ID=\(.\)/\u\1/p' /etc/os-release)" | sort -u >"$scratch/sources/all.list"
apt=(apt-get -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$scratch/sources"
    -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
(cd "$scratch" && "${apt[@]}" source --download-only --tar-only "$1")
tar -xf "$scratch"/*.orig.tar.?z -C "$2" --strip-components=1
