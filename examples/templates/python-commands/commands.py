"""Named commands in Python. Serve them with `abx-server serve --commands commands.py`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from agent_sandbox.server import command


@command(description="Say hello")
def hello(name: str = "world") -> dict[str, str]:
    return {"message": f"Hello, {name}!"}


@command(description="Count the words in files")
def count_words(files: list[str], min_length: int = 1) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for name in files:
        # The policy's path rules do not reach into a command, so it bounds its own paths.
        path = Path(name).resolve()
        if Path.cwd() not in path.parents:
            raise ValueError(f"{name} is outside the working directory")
        with path.open(encoding="utf-8") as file:
            for line in file:
                counts.update(word for word in line.lower().split() if len(word) >= min_length)
    return counts
