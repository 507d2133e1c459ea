#!/usr/bin/env bash
# Makes the screenshots in docs/images from a real run of examples/leaky_trainer.py. It needs root.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/packages.sh build demo peers
make -s -j"$(nproc)"
scratch=$(mktemp -d)
exec {trainer_output}< <(exec /usr/bin/python3 examples/leaky_trainer.py)
trainer=$!
trap 'kill "$trainer"; rm -rf "$scratch"' EXIT
read -r -u "$trainer_output"
build/pyheapbpf -p "$trainer" -d 30 -i 2.5 -o "$scratch/heap"
build/pyheapbpf report "$scratch/heap" -o "$scratch/report.html"

# shoot NAME WIDTH,HEIGHT SCALE
shoot() {
    chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update \
        --user-data-dir="$scratch/chromium" --hide-scrollbars --virtual-time-budget=2000 --window-size="$2" \
        --force-device-scale-factor="$3" --screenshot="docs/images/$1.png" "$scratch/$1.html" 2>/dev/null
}

# Draws the terminal output on stdin:  shoot_text NAME
shoot_text() {
    cat >"$scratch/$1.html" <<STYLE
<meta charset="utf-8">
<style>
body { margin: 18px 22px; background: #16181d; color: #dfe2e7 } pre { margin: 0; font: 14px/17px "DejaVu Sans Mono" }
.s1 { font-weight: bold } .s2 { color: #949ca8 } .s31 { color: #ff7b72 } .s32 { color: #5fd08a } .s34 { color: #6ea8fe }
.s33 { color: #f0b849 } .s35 { color: #c4a1ff } .s36 { color: #5cc8e0 } .s4 { text-decoration: underline }
.s7 { background: currentcolor; -webkit-text-fill-color: #16181d }
</style><pre>
STYLE
    python3 scripts/ansi_to_html.py | tee -a "$scratch/$1.html" >"$scratch/rows"
    shoot "$1" "892,$((17 * $(wc -l <"$scratch/rows") + 36))" 2
}

shoot report 1100,900 1
TERM=xterm NO_COLOR='' script -qc "stty rows 30 cols 100 -onlcr; build/pyheapbpf report $scratch/heap" /dev/null |
    shoot_text summary
terminal=(tmux -u -S "$scratch/tmux")
"${terminal[@]}" new -d -x 100 -y 30 "build/pyheapbpf top $scratch/heap"
until "${terminal[@]}" capture-pane -p | grep -q LEAKS; do sleep 0.1; done
"${terminal[@]}" capture-pane -epN | shoot_text top
"${terminal[@]}" kill-server
