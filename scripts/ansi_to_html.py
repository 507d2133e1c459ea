"""Turns a terminal's styles on stdin into spans for scripts/screenshots.sh. Style N has the class sN."""

import html
import re
import sys

DEFAULT_COLOUR = 39
styles: set[int] = set()
for codes, text in re.findall(r"(?:\x1b\[([\d;]*)m)?([^\x1b]*)", re.sub(r".*\x1b\[K", "", sys.stdin.read())):
    for code in map(int, filter(None, codes.split(";"))):
        is_colour = 30 <= code <= DEFAULT_COLOUR
        styles = {style for style in styles if code and not (is_colour and style >= 30)} | {code}
    classes = " ".join(f"s{style}" for style in styles)
    print(f'<span class="{classes}">{html.escape(text)}</span>', end="")
