"""Imports point one way, down this list."""

import ast
from pathlib import Path

import pytest

import streamrk

LAYERS = ["cli", "serve", "river", "train", "io", "speech", "model", "frontend", "kernels", "engine"]
PACKAGE = Path(streamrk.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("folder", [path.parent.name for path in sorted(PACKAGE.glob("*/__init__.py"))])
def test_a_layer_imports_none_above_it(folder):
    above = tuple(f"streamrk.{layer}" for layer in LAYERS[: LAYERS.index(folder)])
    upward = [
        (path.name, name)
        for path in (PACKAGE / folder).rglob("*.py")
        for name in imported(path)
        if name.startswith(above)
    ]
    assert upward == []
