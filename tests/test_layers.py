"""Dependencies point one way."""

import ast
import subprocess
import sys
from pathlib import Path

import bitsieve

# Each layer may import only from itself and those after it. Top-level modules may be used by all.
LAYERS = [
    "cli", "server", "integrations", "cluster", "tuning", "web", "text", "index", "search", "store", "codes",
    "kernels", "simd", "relevance", "readers",
]  # fmt: skip
PACKAGE = Path(bitsieve.__file__).parent


def imported_layers(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if parts[0] == "bitsieve" and parts[1:] and parts[1] in LAYERS:
                    yield parts[1]


def test_imports_point_down():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    upward = [
        (str(file.relative_to(PACKAGE)), used)
        for rank, layer in enumerate(LAYERS)
        for file in (PACKAGE / layer).rglob("*.py")
        for used in imported_layers(file)
        if LAYERS.index(used) < rank
    ]
    assert upward == []


def test_help_loads_no_heavy_library():
    script = "import sys, bitsieve.cli; print({'numpy', 'numba', 'pyarrow', 'ray'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
