"""Puts the page together: one file with its style, its scripts and the data of a run.

What comes from the program is only ever in the data and the title. The scripts show it as text, and
the page's content security policy lets nothing else run or load.
"""

from __future__ import annotations

import html
import json
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from string import Template

from .digest import Digest
from .page_data import page_data

_SCRIPTS = (
    "model",
    "widgets",
    "table",
    "subjects",
    "zoom",
    "time_axis",
    "painter",
    "cursor",
    "summary",
    "ops",
    "timeline",
    "causes",
    "roofline",
    "buffers",
    "graph",
    "source",
    "main",
)
_NO_MARKUP = str.maketrans({char: f"\\u{ord(char):04x}" for char in "<>&"})


def page(digest: Digest, sources: Mapping[str, str]) -> str:
    style = _asset("page.css")
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    data = json.dumps(page_data(digest, sources), separators=(",", ":"), allow_nan=False)
    return Template(_asset("page.html")).substitute(
        title=html.escape(digest.title.encode(errors="replace").decode()),
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}",
        style=style,
        script=script,
        data=data.translate(_NO_MARKUP),
    )


def _asset(name: str) -> str:
    return (Path(__file__).parent / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
