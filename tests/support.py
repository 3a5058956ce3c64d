"""Where the optional test material lies: real photographs, a stand-in model, reference outputs."""

import os
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("CLIPTUNE_TEST_MATERIAL", REPO.parent / "shared"))
STANDIN = SHARED / "models" / "standin"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=f"no test material in {SHARED}")
