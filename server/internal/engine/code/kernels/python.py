"""Runs Python cells for the code engine, whose kernel.go describes the protocol.

It needs only the standard library of Python 3.8, and uses IPython where there is one.
"""

from __future__ import annotations

import ast
import base64
import builtins
import contextlib
import importlib.machinery
import io
import json
import linecache
import os
import signal
import sys
import threading
import traceback
import types
import warnings

TYPE_CHECKING = False  # Importing typing would double the time to start.
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable, Iterator, Mapping, Sequence
    from typing import Any

    Bundle = dict[str, object]  # a value's forms, by media type

KERNEL_FILE = "<kernel>"
MAX_STRUCTURED_TEXT = 1 << 20  # characters of a list or dict that also comes as JSON
MAX_FRAME_CELLS = 10_000  # cells of a data frame that also comes as columns

# Media type, the method that gives it, and its field in an event.
FORMS = (
    ("text/html", "_repr_html_", "html"),
    ("text/markdown", "_repr_markdown_", "markdown"),
    ("image/svg+xml", "_repr_svg_", "svg"),
    ("text/latex", "_repr_latex_", "latex"),
    ("application/javascript", "_repr_javascript_", "javascript"),
    ("image/png", "_repr_png_", "png"),
    ("image/jpeg", "_repr_jpeg_", "jpeg"),
    ("application/pdf", "_repr_pdf_", "pdf"),
    ("application/json", "_repr_json_", "json"),
)


class Channel:
    """The kernel's side of the protocol."""

    def __init__(self) -> None:
        self.marker = b"\xff" + os.environ.pop("ABX_KERNEL_MARKER").encode()
        # Copies, because a cell may close or redirect the originals.
        self.stdout, self.stderr, control = os.dup(1), os.dup(2), os.dup(3)
        os.close(3)
        self.requests = os.fdopen(control, "rb")
        self.events = os.fdopen(control, "wb", closefd=False)
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.in_cell = False
        self.interruptible = False
        self.interrupted = False

    def on_interrupt(self, _number: int, _frame: types.FrameType | None) -> None:
        if self.interruptible:
            raise KeyboardInterrupt
        self.interrupted = True

    def send(self, event: Mapping[str, object]) -> None:
        """Sends an event whole: an interrupt waits until it is out."""
        if os.getpid() != self.pid:
            return
        text = json.dumps(event, ensure_ascii=False, allow_nan=False, default=as_text)
        # Signals reach only the main thread.
        shield = self.interruptible and threading.current_thread() is threading.main_thread()
        if shield:
            self.interrupted, self.interruptible = False, False
        try:
            with self.lock:
                self.write(event["type"], text.encode(errors="replace"))
        finally:
            if shield:
                self.interruptible = True
        if shield and self.interrupted:
            raise KeyboardInterrupt

    def write(self, kind: object, event: bytes) -> None:
        if kind == "done":
            self.in_cell = False
        elif not self.in_cell:  # Nobody listens to a thread between cells.
            return
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(Exception):
                if stream is not None:
                    stream.flush()
        if kind == "done":
            os.write(self.stderr, self.marker)
        os.write(self.stdout, self.marker)
        self.events.write(event + b"\n")
        self.events.flush()

    def send_result(self, bundle: Bundle, value: object, *, main: bool) -> None:
        extra = dict(bundle)
        text = extra.pop("text/plain", None)
        event: dict[str, object] = {"type": "result", "is_main_result": main, "text": text}
        for media_type, _, field in FORMS:
            if media_type in extra:
                form = extra.pop(media_type)
                if field == "svg" and isinstance(form, bytes):
                    form = form.decode(errors="replace")
                event[field] = form
        if extra:
            event["extra"] = extra
        with contextlib.suppress(Exception):  # These forms are a bonus.
            event.update(structured_forms(value, len(str(text))))
        try:
            self.send(event)
        except (TypeError, ValueError):  # JSON has no NaN, and only text for keys.
            self.send({k: v for k, v in event.items() if k not in ("json", "extra")})

    def send_error(self, error: BaseException, lines: Sequence[str]) -> None:
        try:
            value = str(error)
        except Exception:
            value = "<unprintable>"
        name = type(error).__name__
        self.send({"type": "error", "name": name, "value": value, "traceback": "".join(lines)})


def as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def structured_forms(value: object, text_length: int) -> dict[str, object]:
    if type(value) in (list, dict) and text_length <= MAX_STRUCTURED_TEXT:
        return {"json": json.loads(json.dumps(value, allow_nan=False))}
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame) and value.size <= MAX_FRAME_CELLS:
        rows = json.loads(value.to_json(orient="values", date_format="iso", default_handler=str))
        return {"data": {str(name): [r[i] for r in rows] for i, name in enumerate(value.columns)}}
    return {}


def own_forms(value: object) -> Bundle:
    """Asks a value for its forms, by the methods that Jupyter knows."""
    bundle: Bundle = {"text/plain": repr(value)}
    if isinstance(value, type):
        return bundle

    def ask(method: str, **arguments: None) -> object:
        # Looking in the type passes over proxies that answer to every name.
        if not hasattr(type(value), method):
            return None
        try:
            form = getattr(value, method)(**arguments)
        except NotImplementedError:
            return None
        except Exception as error:
            print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
            return None
        return form[0] if isinstance(form, tuple) else form

    for media_type, method, _ in FORMS:
        if (form := ask(method)) is not None:
            bundle[media_type] = form
    if isinstance(several := ask("_repr_mimebundle_", include=None, exclude=None), dict):
        bundle.update(several)
    return bundle


def figure_png(figure: Any) -> bytes:
    """Draws a matplotlib figure, and closes it so that it is shown once."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return image.getvalue()


class Figures(importlib.machinery.PathFinder):
    """Turns pyplot's figures into results, at show() and at the end of a cell."""

    def __init__(self, display: Callable[[object], None]) -> None:
        self.display = display

    def find_spec(  # type: ignore[override]
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = super().find_spec(name, path, target) if name == "matplotlib.pyplot" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def show(*_args: object, **_kwargs: object) -> None:
            self.flush()

        def execute_and_patch(module: types.ModuleType) -> None:
            execute(module)
            vars(module)["show"] = show

        vars(spec.loader)["exec_module"] = execute_and_patch
        return spec

    def flush(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
                pyplot.close(figure)
                if figure.axes or figure.images or figure.texts or figure.subfigs:
                    self.display(figure)


def format_error(error: BaseException) -> list[str]:
    """Formats a traceback that begins in the cell and leaves out the kernel."""
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if frame.filename != KERNEL_FILE]
    cells = [i for i, frame in enumerate(frames) if frame.filename.startswith("<")]
    report.stack[:] = frames[cells[0] :] if cells else []
    return list(report.format())


def leave(code: object = None) -> None:
    """Is exit() and quit() in a cell. Python's own would also close standard input."""
    raise SystemExit(code)


def return_to(start: str) -> None:
    """Goes back to where the context began if its directory has been removed."""
    try:
        os.getcwd()
    except FileNotFoundError:
        with contextlib.suppress(OSError):
            os.chdir(start)


class Plain:
    """Runs cells with the standard library alone."""

    def __init__(self, channel: Channel, main: types.ModuleType) -> None:
        self.channel = channel
        self.namespace = vars(main)
        self.count = 0
        self.loop: AbstractEventLoop | None = None
        vars(builtins).update(display=self.display, exit=leave, quit=leave)

    def display(self, *values: object, main: bool = False) -> None:
        figures = sys.modules.get("matplotlib.figure")
        for value in values:
            if figures and isinstance(value, figures.Figure):
                bundle: Bundle = {"text/plain": repr(value), "image/png": figure_png(value)}
            else:
                bundle = own_forms(value)
            self.channel.send_result(bundle, value, main=main)

    def run(self, source: str) -> None:
        self.count += 1
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        tree = ast.parse(source, name)
        parts: list[tuple[ast.Module | ast.Expression, str]] = [(tree, "exec")]
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):
            parts.append((ast.Expression(last.value), "eval"))
            tree.body.pop()
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        value = None
        for code in [compile(t, name, mode, flags, dont_inherit=True) for t, mode in parts]:
            value = eval(code, self.namespace)
            if code.co_flags & 0x80:  # CO_COROUTINE
                value = self.finish(value)
        if value is not None and not source.rstrip().endswith(";"):
            self.namespace["_"] = value
            self.display(value, main=True)

    def finish(self, coroutine: Any) -> object:
        if self.loop is None:
            import asyncio

            self.loop = asyncio.new_event_loop()
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()


class WithIPython:
    """Runs cells in IPython, for its magics, its shell escapes and its formatters."""

    def __init__(self, channel: Channel, main: types.ModuleType) -> None:
        from IPython.core.interactiveshell import InteractiveShell
        from IPython.display import display
        from traitlets.config import Config

        config = Config()
        config.HistoryManager.enabled = False
        self.display = display
        self.shell = shell = InteractiveShell.instance(config=config, user_module=main)
        shell.system = shell.system_raw  # The default goes through a terminal.
        shell.enable_gui = lambda gui=None: None
        shell.enable_matplotlib = lambda gui=None: (None, "inline")
        shell.ask_exit = sys.exit
        # IPython's exit() and quit() take no status, and it warns of any other way to exit.
        type(shell.exiter).__call__ = staticmethod(leave)
        warnings.filterwarnings("ignore", message="To exit: use")

        def publish(data: Bundle, *_args: object, **_kwargs: object) -> None:
            channel.send_result(data, None, main=False)

        def write_result(data: Bundle, *_args: object) -> None:
            channel.send_result(data, shell.displayhook.exec_result.result, main=True)

        def show_error(*_args: object, **_kwargs: object) -> None:
            if (error := sys.exc_info()[1]) is not None:
                channel.send_error(error, format_error(error))

        shell.display_pub.publish = publish
        shell.display_pub.clear_output = lambda wait=False: None
        shell.displayhook.write_output_prompt = lambda: None
        shell.displayhook.write_format_data = write_result
        shell.showtraceback = shell.showsyntaxerror = show_error
        shell.showindentationerror = shell.show_usage_error = show_error
        png = shell.display_formatter.formatters["image/png"]
        png.for_type_by_name("matplotlib.figure", "Figure", figure_png)

    def run(self, source: str) -> None:
        self.shell.run_cell(source, store_history=True)


@contextlib.contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def choose_runner(channel: Channel, main: types.ModuleType) -> Plain | WithIPython:
    try:
        return WithIPython(channel, main)
    except Exception:  # A broken IPython is as good as none.
        return Plain(channel, main)


def serve() -> None:
    channel = Channel()
    signal.signal(signal.SIGINT, channel.on_interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    runner = choose_runner(channel, main)
    figures = Figures(runner.display)
    sys.meta_path.insert(0, figures)
    if "" not in sys.path:  # It was left out so far, lest a user's file shadow an import.
        sys.path.insert(0, "")

    def attempt(step: Callable[[], None]) -> None:
        try:
            try:
                channel.interruptible = True
                step()
            finally:
                channel.interruptible = False
        except BaseException as error:
            channel.send_error(error, format_error(error))
        if os.getpid() != channel.pid:  # The cell forked, and the child ran off its end.
            os._exit(0)

    def run_cell() -> None:
        channel.send({"type": "started"})
        runner.run(request["code"])

    start = os.getcwd()
    channel.send({"type": "done"})
    for line in channel.requests:
        request = json.loads(line)
        return_to(start)
        signal.signal(signal.SIGINT, channel.on_interrupt)
        channel.in_cell = True
        with variables(request["env"] or {}):
            attempt(run_cell)
            attempt(figures.flush)
        channel.send({"type": "done"})


serve()
