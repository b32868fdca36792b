"""Reads the manual."""

import re

from . import ROOT

FENCE = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def public_names():
    """By module. A row with an empty first cell goes on with the module above."""
    section = prose_of(ROOT / "docs/api.md").split("## Names")[1].split("## ")[0]
    names = {}
    for module, cell in re.findall(r"(?m)^\| (?:`(.*?)` )?\| (`.*?) \|", section):
        if module:
            listed = names[module] = []
        listed += re.findall(r"`(\w+)`", cell)
    return names
