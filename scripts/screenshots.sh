#!/usr/bin/env bash
# Makes the two screenshots in docs/images from a real run of examples/leaky_trainer.py. It needs root.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh build demo peers
make -s -j"$(nproc)"
scratch=$(mktemp -d)
exec {trainer_output}< <(exec /usr/bin/python3 examples/leaky_trainer.py)
trainer=$!
trap 'kill "$trainer"; rm -rf "$scratch"' EXIT
read -r -u "$trainer_output"
build/pyheapbpf -p "$trainer" -d 30 -o "$scratch/heap.pb.gz"

build/pyheapbpf report "$scratch/heap.pb.gz" -o "$scratch/report.html"
{
    cat <<STYLE
<meta charset="utf-8">
<style>
body { margin: 18px 22px; background: #16181d; color: #dfe2e7 } pre { margin: 0; font: 14px/19px "DejaVu Sans Mono" }
.s1 { font-weight: bold } .s2 { color: #949ca8 } .s31 { color: #ff7b72 } .s32 { color: #5fd08a }
.s33 { color: #f0b849 } .s35 { color: #c4a1ff } .s36 { color: #5cc8e0 }
</style>
STYLE
    printf '<pre>'
    TERM=xterm NO_COLOR='' script -qc "stty rows 30 cols 100 -onlcr; build/pyheapbpf report $scratch/heap.pb.gz" /dev/null |
        sed -E 's/&/\&amp;/g; s/</\&lt;/g; s|\x1b\[0m|</span>|g; s/\x1b\[([0-9]+);?([0-9]*)m/<span class="s\1 s\2">/g'
} >"$scratch/summary.html"

shoot() {
    chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update \
        --user-data-dir="$scratch/chromium" --hide-scrollbars --virtual-time-budget=2000 --window-size="$2" \
        --force-device-scale-factor="$3" --screenshot="docs/images/$1.png" "$scratch/$1.html" 2>/dev/null
}
shoot summary "892,$((19 * $(sed -n '/<pre>/,$p' "$scratch/summary.html" | wc -l) + 36))" 2
shoot report 1100,1400 1
