"""The benchmark's generator of edits. Its folder is not on the path, as `model` lies beside it."""

import importlib.util

from support import ROOT

_spec = importlib.util.spec_from_file_location("edits", ROOT / "bench/copies/edits.py")
_spec.loader.exec_module(edits := importlib.util.module_from_spec(_spec))
