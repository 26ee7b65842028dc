"""docs/deploy.md: a model from here runs there, on less, and without compiling again."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import streamrk

GUIDE = (Path(__file__).parents[1] / "docs/deploy.md").read_text("utf-8")

# Root can write anywhere, so a hook refuses it. Only what the smallest install has can be imported.
BARE_AND_READ_ONLY = """
import logging, os, sys
logging.basicConfig(level=logging.INFO)

def refuse(event, arguments):
    if event == "os.mkdir" or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise OSError(30, "Read-only file system")

class Bare:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, *INSTALLED} and name[0] != "_":
            raise ModuleNotFoundError(name, name=name)

INSTALLED = "streamrk", "numpy", "numba", "llvmlite", "msgpack"
sys.addaudithook(refuse)
sys.meta_path.insert(0, Bare())
"""


def test_the_guide_s_model_runs_on_a_bare_read_only_machine_without_compiling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, run = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    for block in train, run:
        exec(block, {})
    path = os.pathsep.join([str(Path(streamrk.__file__).parents[1]), *filter(None, sys.path)])
    command = [sys.executable, "-B", "-c", BARE_AND_READ_ONLY + run]
    there = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert (there.returncode, there.stderr) == (0, "")


def test_a_type_checker_sees_each_lazy_name_where_it_is():
    tree = ast.parse(Path(streamrk.__file__).read_text("utf-8"))
    (checking,) = [node for node in tree.body if isinstance(node, ast.If)]
    seen = {name.name: node.module for node in checking.body for name in node.names}
    assert seen.pop("kernels") == "streamrk"
    assert seen == {name: getattr(streamrk, name).__module__ for name in streamrk._LAZY}
    assert set(seen) <= set(streamrk.__all__) <= set(dir(streamrk))
