"""Runs the export targets without a command line."""

from io import StringIO

from tilec.lowering.context import new_context
from tilec.tile_dialect.chips import CHIPS, record_chip
from tilec.tools.opt.export_targets import TARGETS

from . import parse


def for_chip(text, arch):
    module = parse(text)
    record_chip(module, CHIPS[arch])
    return module


def exported(module, target):
    stream = StringIO()
    TARGETS[target]().emit(new_context(), module, stream)
    return stream.getvalue()
