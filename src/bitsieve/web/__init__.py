"""The look and the chart code that bitsieve's pages share, inlined so that a page loads nothing."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

_SCRIPTS = ("vendor/chart.umd.min.js", "ui.js", "charts.js")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def page(title: str, folder: Traversable, name: str, data: Any, *, live: bool = False) -> str:
    """Join `name`.html, .css and .js of `folder` with the shared files. Scripts read `data` as `ui.data`.

    The page's policy lets only these scripts run, and only a `live` page call the server that sent it.
    """
    shared = files(__name__)
    scripts = [path.read_text("utf-8") for path in [*map(shared.joinpath, _SCRIPTS), folder / f"{name}.js"]]
    style = "\n".join(path.read_text("utf-8") for path in (shared / "style.css", folder / f"{name}.css"))
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_digest, scripts))}; style-src {_digest(style)}; "
        f"img-src data:; base-uri 'none'; form-action 'none'; connect-src '{'self' if live else 'none'}'"
    )
    # Without "<", no text in the data can close its element.
    embedded = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{html.escape(title)}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
{(folder / f"{name}.html").read_text("utf-8")}
<script type="application/json" id="data">{embedded}</script>
{"".join(f"<script>{script}</script>" for script in scripts)}
</body>
</html>
"""
