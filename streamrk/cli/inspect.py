"""The command `inspect`."""

import argparse
from typing import Any

from streamrk.cli import options as shared
from streamrk.cli.report import show
from streamrk.model import codec
from streamrk.model.model import load


def register(commands: Any) -> None:
    parser = shared.add_command(commands, "inspect", inspect, "inspect phones-en --json")
    parser.add_argument("model", metavar="MODEL", help=shared.MODEL_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")


def inspect(options: argparse.Namespace) -> None:
    """Show what a model takes and gives, its size, and its memory."""
    from streamrk.train.analysis import describe

    model = load(options.model)
    facts: dict[str, Any] = {
        "inputs": list(model.inputs),
        "targets": list(model.targets),
        "labels": list(model.labels),
    }
    facts |= {
        "cells": model.cells,
        "support_vectors": model.support_vectors,
        "lookahead_frames": model.lookahead,
    }
    if model.sample_rate:
        facts |= {
            "lookahead_ms": round(1000 * model.lookahead * model.hop, 6),
            "sample_rate": model.sample_rate,
        }
    elif model.period:
        facts["period_s"] = model.period
    if model.missing:
        facts["missing"] = list(model.missing)
    facts |= {
        "horizon": model.horizon,
        "group": model.group,
        "stages": [codec.NAMES[type(part)] for part in model.chain.parts()],
    }
    show(facts | {"recurrence": describe(model), "notes": model.notes}, options.json)
