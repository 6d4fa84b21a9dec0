"""Prints the installed distributions in the form that `npm ls --json` has."""

import sys

# Files in the working directory must not stand in for the standard library.
sys.path[:] = [entry for entry in sys.path if entry]

import json  # noqa: E402
from importlib import metadata  # noqa: E402

installed: "dict[str, dict[str, str]]" = {}
for distribution in metadata.distributions():
    name = distribution.metadata["Name"]
    if name:
        installed.setdefault(name, {"version": distribution.version or ""})
print(json.dumps({"dependencies": installed}))
