"""Reading the text by which Results, and the checkpoints of version 0.1.0, record a network."""

import re
from typing import Any


def network_settings(text: str) -> dict[str, Any]:
    """Those in a network's repr, except its device."""
    dim, width = map(int, re.findall(r"\d+", text)[:2])
    words = re.findall(r"(activation|parametrization|dtype)='([^']*)'", text)
    return {"dim": dim, "width": width, **dict(words)}
