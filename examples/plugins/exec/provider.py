"""An EPP/1 plugin whose sandboxes are directories, and whose commands run under bubblewrap.

It shows a plugin that has no envd, and so runs commands and keeps files itself.
"""

import base64
import json
import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

Json = dict[str, Any]

NOT_FOUND, FAILED, UNKNOWN_METHOD = -32002, -32000, -32601
SANDBOXES = Path(os.environ["ABX_PROVIDER_DATA_DIR"])
writing = threading.Lock()
cancelled: set[int] = set()


class RefusalError(Exception):
    """An error with its JSON-RPC code, and perhaps one of abx's."""

    def __init__(self, code: int, message: str, sdk_code: str = "") -> None:
        self.error = {"code": code, "message": message, "data": {"sdk_code": sdk_code}}


def send(**message: object) -> None:
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def encode(content: bytes) -> str:
    return base64.b64encode(content).decode()


def save(record: Json) -> Json:
    draft = SANDBOXES / record["sandbox_id"] / secrets.token_hex()
    draft.write_text(json.dumps(record))
    draft.rename(draft.with_name("record"))
    return record


def find(sandbox_id: str) -> Json | None:
    """Returns a live sandbox. It is on disk, since each program has its own plugin process."""
    try:
        record: Json = json.loads((SANDBOXES / Path(sandbox_id).name / "record").read_text())
    except OSError:
        return None
    if record["expires_at"] > time.time():
        return record
    shutil.rmtree(SANDBOXES / record["sandbox_id"], ignore_errors=True)
    return None


def get(params: Json) -> Json:
    record = find(params["sandbox_id"])
    if record is None:
        raise RefusalError(NOT_FOUND, "there is no such sandbox")
    return record


def create(params: Json) -> Json:
    if params["template"] != "base":
        raise RefusalError(NOT_FOUND, "the only template is base", "E2001")
    sandbox_id, now = secrets.token_hex(8), time.time()
    for name in ("home", "tmp"):
        (SANDBOXES / sandbox_id / name).mkdir(parents=True)
    kept = {name: params[name] for name in ("template", "metadata", "envs")}
    return save(
        {"sandbox_id": sandbox_id, "created_at": now, "expires_at": now + params["timeout"], **kept}
    )


def kill(params: Json) -> Json:
    shutil.rmtree(SANDBOXES / get(params)["sandbox_id"], ignore_errors=True)
    return {}


def start(params: Json, call: int) -> "subprocess.Popen[bytes]":
    """Starts a command, which ends with its sandbox, its time or its call's cancellation."""
    record = get(params)
    own = SANDBOXES / record["sandbox_id"]
    words = [
        "bwrap",
        "--unshare-all",
        "--die-with-parent",
        "--new-session",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ]
    for system in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"):
        words += ["--ro-bind-try", system, system]
    words += ["--bind", str(own / "home"), "/home/user", "--bind", str(own / "tmp"), "/tmp"]
    words += ["--chdir", params.get("cwd") or "/home/user", "--clearenv"]
    for name, value in {"PATH": "/usr/bin:/bin", **record["envs"], **params.get("env", {})}.items():
        words += ["--setenv", name, value]
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        [*words, "--", params["cmd"], *params["args"]], 0, stdin=pipe, stdout=pipe, stderr=pipe
    )
    deadline = time.time() + params.get("timeout", 60)

    def watch() -> None:
        while process.poll() is None:
            if call in cancelled or time.time() > deadline or find(record["sandbox_id"]) is None:
                process.kill()
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    return process


def run(params: Json, call: int) -> Json:
    process = start(params, call)
    stdout, stderr = process.communicate(params.get("stdin", "").encode())
    return {
        "exit_code": process.returncode,
        "stdout_b64": encode(stdout),
        "stderr_b64": encode(stderr),
    }


def stream(params: Json, call: int) -> None:
    process, about = start(params, call), {"process_id": str(call)}
    assert process.stdin and process.stdout and process.stderr
    process.stdin.close()
    send(id=call, result=about)

    def pass_on(name: str, pipe: IO[bytes]) -> None:
        while chunk := pipe.read(65536):
            send(method="exec.output", params={**about, "stream": name, "data_b64": encode(chunk)})

    errors = threading.Thread(target=pass_on, args=("stderr", process.stderr))
    errors.start()
    pass_on("stdout", process.stdout)
    errors.join()
    send(method="exec.exit", params={**about, "exit_code": process.wait()})


def shell(params: Json, line: str, *names: str, content: bytes = b"") -> bytes:
    """Works on files from inside, so that a link there cannot lead to the host's."""
    paths = [os.path.join("/home/user", params[name]) for name in names or ["path"]]
    process = start({**params, "cmd": "sh", "args": ["-c", line, "sh", *paths]}, 0)
    stdout, stderr = process.communicate(content)
    if process.returncode != 0:
        raise RefusalError(
            NOT_FOUND if b"No such file" in stderr else FAILED, stderr.decode(errors="replace")
        )
    return stdout


def entries(params: Json, depth: int) -> list[Json]:
    listing = shell(
        params, rf'find "$1" -mindepth {depth} -maxdepth {depth} -printf "%y %s %T@ %p\0"'
    )
    rows = [line.split(" ", 3) for line in listing.decode(errors="replace").split("\0")[:-1]]
    kinds = {"d": "dir", "l": "symlink"}
    return [
        {
            "name": Path(path).name,
            "path": path,
            "type": kinds.get(kind, "file"),
            "size": int(size),
            "mtime": float(at),
        }
        for kind, size, at, path in rows
    ]


def change(params: Json, line: str, *names: str) -> Json:
    shell(params, line, *names, content=base64.b64decode(params.get("content_b64", "")))
    return {}


METHODS: dict[str, Callable[[Json], Json]] = {
    "initialize": lambda _: {"protocol": "epp/1"},
    "shutdown": lambda _: {},
    "sandbox.create": create,
    "sandbox.get": get,
    "sandbox.list": lambda _: {
        "sandboxes": [found for own in SANDBOXES.iterdir() if (found := find(own.name))]
    },
    "sandbox.kill": kill,
    "sandbox.set_timeout": lambda p: save({**get(p), "expires_at": time.time() + p["timeout"]}),
    "files.read": lambda p: {"content_b64": encode(shell(p, 'cat "$1"'))},
    "files.write": lambda p: change(p, 'mkdir -p "${1%/*}" && cat >"$1"'),
    "files.stat": lambda p: entries(p, 0)[0],
    "files.list": lambda p: {"entries": entries(p, 1)},
    "files.mkdir": lambda p: change(p, 'mkdir -p "$1"'),
    "files.remove": lambda p: change(p, 'rm -r "$1"'),
    "files.move": lambda p: change(p, 'mv -T "$1" "$2"', "source", "destination"),
}


def answer(call: int, method: str, params: Json) -> None:
    try:
        if method == "exec.start":
            stream(params, call)
        elif method == "exec.run":
            send(id=call, result=run(params, call))
        elif method in METHODS:
            send(id=call, result=METHODS[method](params))
        else:
            raise RefusalError(UNKNOWN_METHOD, f"there is no method {method}")
    except RefusalError as refusal:
        send(id=call, error=refusal.error)
    except OSError as failure:
        send(id=call, error={"code": FAILED, "message": str(failure)})


for request in map(json.loads, sys.stdin):
    if request["method"] == "$/cancel":
        cancelled.add(request["params"]["id"])
    else:
        threading.Thread(
            target=answer, args=(request["id"], request["method"], request["params"]), daemon=True
        ).start()
