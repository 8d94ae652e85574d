"""The best certificates found so far, one JSON file each."""

import json
from importlib import resources
from typing import Any


def certificate_names() -> list[str]:
    """The names of the stored certificates, such as "gaussian-best-arm-3", in alphabetical order."""
    files = (entry.name for entry in resources.files(__name__).iterdir())
    return sorted(name.removesuffix(".json") for name in files if name.endswith(".json"))


def load_certificate(name: str) -> dict[str, Any]:
    """A stored certificate, ready for `verify_certificate`."""
    if name not in certificate_names():
        raise ValueError(f"no certificate is stored as {name!r}; there are {certificate_names()}")
    return json.loads(resources.files(__name__).joinpath(f"{name}.json").read_bytes())
