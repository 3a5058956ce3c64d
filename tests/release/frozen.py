"""The frozen releases: v1/, v2/ and so on."""

import json
from pathlib import Path

RELEASES = sorted(Path(__file__).parent.glob("v[0-9]*"))


def stored(release, name):
    return json.loads((release / name).read_text())
