"""Passes cells on to an installed Jupyter kernel. python.py loads this in place of a runner."""

from __future__ import annotations

import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

try:
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager
except ImportError:
    sys.exit("a Jupyter kernel needs the package jupyter_client: install it for python3")

START_SECONDS = 120
POLL_SECONDS = 0.1  # how soon an interrupt is passed on, and the kernel's death is noticed
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Kernel:
    """Is one running Jupyter kernel."""

    def __init__(
        self,
        directory: str,
        send: Callable[[Mapping[str, object]], None],
        send_result: Callable[..., None],
    ) -> None:
        self.send, self.send_result = send, send_result
        self.interrupted = False
        parent, name = os.path.split(directory)
        specs = KernelSpecManager(kernel_dirs=[parent])
        self.manager = KernelManager(kernel_name=name, kernel_spec_manager=specs)
        # What a kernel prints itself is its log, or a copy of what it also sends as messages.
        with tempfile.TemporaryFile() as log:
            self.manager.start_kernel(stdout=subprocess.DEVNULL, stderr=log)
            self.client = self.manager.client()
            self.client.start_channels(stdin=False, hb=False)
            try:
                self.client.wait_for_ready(timeout=START_SECONDS)
            except RuntimeError as error:
                log.seek(0)
                sys.exit(f"{log.read().decode(errors='replace')}the kernel {name}: {error}")
            finally:
                self.manager.cleanup_connection_file()

    def on_interrupt(self, *_args: object) -> None:
        self.interrupted = True  # An exception here could lose half a message.

    def run(self, source: str) -> None:
        signal.signal(signal.SIGINT, self.on_interrupt)
        self.interrupted = False
        request = self.client.execute(source, allow_stdin=False, stop_on_error=False)
        failed = False
        while True:
            message = self.receive(self.client.get_iopub_msg, request)
            kind, content = message["msg_type"], message["content"]
            if kind == "status" and content["execution_state"] == "idle":
                break
            failed = failed or kind == "error"
            self.pass_on(kind, content)
        reply = self.receive(self.client.get_shell_msg, request)["content"]
        if reply["status"] != "ok" and not failed:
            self.pass_on("error", {"ename": "Aborted", **reply})

    def receive(self, get: Callable[..., Any], request: str) -> Any:
        """Returns the next message about a request."""
        while True:
            if self.interrupted:
                self.interrupted = False
                self.manager.interrupt_kernel()
            try:
                message = get(timeout=POLL_SECONDS)
            except queue.Empty:
                if not self.manager.is_alive():
                    os._exit(1)
                continue
            if message["parent_header"].get("msg_id") == request:
                return message
            if message["msg_type"] == "stream":  # from a background task of an earlier cell
                self.pass_on("stream", message["content"])

    def pass_on(self, kind: str, content: Mapping[str, Any]) -> None:
        if kind == "stream":
            stream = sys.stderr if content["name"] == "stderr" else sys.stdout
            print(content["text"], end="", file=stream, flush=True)
        elif kind in ("execute_result", "display_data"):
            self.send_result(content["data"], None, main=kind == "execute_result")
        elif kind == "error":
            self.send(
                {
                    "type": "error",
                    "name": content["ename"],
                    "value": content.get("evalue", ""),
                    "traceback": COLOURS.sub("", "\n".join(content.get("traceback", []))),
                }
            )
