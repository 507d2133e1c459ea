#!/usr/bin/env bash
# Installs the files that every package contains. Run it in the root of the sources:
#   packaging/install.sh PROGRAM PREFIX [DIRECTORY_OF_ZSH_COMPLETIONS]
set -euo pipefail
shopt -s nullglob

program=$1 prefix=$2 zsh=${3:-share/zsh/site-functions}

install -D -m 755 "$program" "$prefix/bin/pyheapbpf"
install -D -m 644 <(sed "s/@VERSION@/$(cat VERSION)/" packaging/pyheapbpf.1.in) "$prefix/share/man/man1/pyheapbpf.1"
install -D -m 644 packaging/completion/pyheapbpf.bash "$prefix/share/bash-completion/completions/pyheapbpf"
install -D -m 644 packaging/completion/pyheapbpf.zsh "$prefix/$zsh/_pyheapbpf"
install -D -m 644 packaging/completion/pyheapbpf.fish "$prefix/share/fish/vendor_completions.d/pyheapbpf.fish"
install -D -m 644 -t "$prefix/share/doc/pyheapbpf" CHANGELOG.md
# The manual keeps its folders, so that the links between its pages work.
find docs -type f -print0 | while IFS= read -r -d "" page; do
    install -D -m 644 "$page" "$prefix/share/doc/pyheapbpf/${page#docs/}"
done
install -D -m 644 -t "$prefix/share/doc/pyheapbpf/deploy" packaging/deploy/*
for unit in packaging/systemd/*; do
    install -D -m 644 -t "$prefix/lib/systemd/system" "$unit"
done
