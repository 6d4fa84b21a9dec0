"""The template's named commands."""

from agent_sandbox.server import command


@command(description="Say hello")
def hello(name: str = "world") -> str:
    return f"Hello, {name}!"
