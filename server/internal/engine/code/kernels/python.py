"""Runs Python cells for the code engine, whose kernel.go describes the protocol.

It needs only the standard library of Python 3.8, and uses IPython where there is one.
"""

from __future__ import annotations

import ast
import base64
import builtins
import contextlib
import functools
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
    Request = dict[str, Any]
    Steps = list[Callable[[Request], None]]  # what is done for each cell, whatever fails

KERNEL_FILE = "<kernel>"
MAX_STRUCTURED_TEXT = 1 << 20  # characters of a list or dict that also comes as JSON
MAX_FRAME_CELLS = 10_000  # cells of a data frame that also comes as columns
MAX_SAVED_IMAGES = 8  # that one cell shows as it saves them
MAX_SAVED_PIXELS = 4_000_000
CHART = "application/x-abx-chart"  # a figure's data, on its way through IPython

# The sources of the files beside this one, each of which is compiled only when it is needed.
MODULES = ("charts", "frames", "jupyter", "spawned")
SOURCES = {name: os.environ.pop(f"ABX_KERNEL_{name}") for name in MODULES}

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


@functools.lru_cache(maxsize=None)  # noqa: UP033 - Python 3.8 has no functools.cache.
def load(name: str) -> Any:
    module = types.ModuleType(name)
    exec(compile(SOURCES[name], KERNEL_FILE, "exec"), vars(module))
    return module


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
                elif field in ("png", "jpeg", "pdf") and isinstance(form, str):
                    form = "".join(form.split())  # Jupyter's base64 may come in lines.
                event[field] = form
        if chart := extra.pop(CHART, None):
            event["chart"] = chart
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
        return {"data": load("frames").columns(value)}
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


def figure_forms(figure: Any) -> Bundle:
    """Draws a matplotlib figure, and closes it so that it is shown once."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    bundle: Bundle = {"text/plain": repr(figure), "image/png": image.getvalue()}
    with contextlib.suppress(Exception):  # The picture is worth having without its data.
        bundle[CHART] = load("charts").describe(figure)
    return bundle


class Patches(importlib.machinery.PathFinder):
    """Adapts modules to cells as they are imported, so that none is imported in advance."""

    def __init__(self, patches: Mapping[str, Callable[[Any], None]]) -> None:
        self.patches = patches
        for name in patches.keys() & sys.modules.keys():
            patches[name](sys.modules[name])

    def find_spec(  # type: ignore[override]
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = super().find_spec(name, path, target) if name in self.patches else None
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: types.ModuleType) -> None:
            execute(module)
            with contextlib.suppress(AttributeError):  # It is a user's own file of that name.
                self.patches[name](module)

        vars(spec.loader)["exec_module"] = execute_and_patch
        return spec


class Pictures:
    """Turns pyplot's figures and Pillow's images into results."""

    def __init__(self, display: Callable[[object], None]) -> None:
        self.display = display
        self.saved = 0  # images that this cell has shown as it saved them

    def patch_pyplot(self, pyplot: Any) -> None:
        def show(*_args: object, **_kwargs: object) -> None:
            self.show_figures()

        pyplot.show = show

    def patch_pillow(self, module: Any) -> None:
        save = module.Image.save

        def show(image: object, *_args: object, **_kwargs: object) -> None:
            self.display(image)

        @functools.wraps(save)
        def save_and_show(image: Any, fp: object, *args: object, **kwargs: object) -> None:
            save(image, fp, *args, **kwargs)
            by_cell = sys._getframe(1).f_globals.get("__name__") == "__main__"
            small = image.width * image.height <= MAX_SAVED_PIXELS
            fits_png = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
            to_file = isinstance(fp, (str, os.PathLike))
            if by_cell and small and fits_png and to_file and self.saved < MAX_SAVED_IMAGES:
                self.saved += 1
                self.display(image)

        module.Image.show, module.Image.save = show, save_and_show

    def show_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
                pyplot.close(figure)
                if figure.axes or figure.images or figure.texts or figure.subfigs:
                    self.display(figure)

    def end_cell(self) -> None:
        self.saved = 0
        self.show_figures()


class Tasks:
    """Keeps the cells' event loop, which runs during an await and between cells.

    It does not run during the rest of a cell, so asyncio.run works there.
    """

    def __init__(self) -> None:
        self.loop: AbstractEventLoop | None = None

    def current(self) -> AbstractEventLoop:
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop

    def patch_asyncio(self, asyncio: Any) -> None:
        create_task = asyncio.create_task

        @functools.wraps(create_task)
        def create_task_anywhere(coro: Any, **options: Any) -> object:
            if asyncio._get_running_loop() or threading.current_thread() != threading.main_thread():
                return create_task(coro, **options)
            return self.current().create_task(coro, **options)

        asyncio.create_task = create_task_anywhere
        if threading.current_thread() is threading.main_thread():
            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)

    def finish(self, coroutine: Any) -> object:
        task = self.current().create_task(coroutine)
        try:
            return self.current().run_until_complete(task)
        finally:
            task.cancel()

    def run_until_readable(self, descriptor: int) -> None:
        if self.loop is None or self.loop.is_running():  # A cell may have given it to a thread.
            return
        import asyncio

        loop = self.current()
        try:
            asyncio.get_event_loop()
        except RuntimeError:  # asyncio.run leaves the thread without one.
            asyncio.set_event_loop(loop)
        loop.add_reader(descriptor, loop.stop)
        with contextlib.suppress(BaseException):  # A task's exit() must not end the kernel.
            loop.run_forever()
        loop.remove_reader(descriptor)


class StandIns:
    """Runs spawned.py in the process that unpickles it."""

    def __reduce__(self) -> tuple[object, ...]:
        return exec, (SOURCES["spawned"], {"__name__": "stand_ins"})


def patch_spawn(spawn: Any) -> None:
    preparation = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**preparation(name), "stand_ins": StandIns()}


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

    def __init__(self, channel: Channel, main: types.ModuleType, tasks: Tasks) -> None:
        self.channel = channel
        self.tasks = tasks
        self.namespace = vars(main)
        self.count = 0
        vars(builtins).update(display=self.display, exit=leave, quit=leave)

    def display(self, *values: object, main: bool = False) -> None:
        figures = sys.modules.get("matplotlib.figure")
        for value in values:
            is_figure = figures and isinstance(value, figures.Figure)
            bundle = figure_forms(value) if is_figure else own_forms(value)
            self.channel.send_result(bundle, value, main=main)

    def run(self, source: str) -> None:
        self.count += 1
        name = f"<cell {self.count}>"
        if source.lstrip("\r\n")[:1] in (" ", "\t"):
            import textwrap

            source = textwrap.dedent(source)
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
                value = self.tasks.finish(value)
        if value is not None and not source.rstrip().endswith(";"):
            self.namespace["_"] = value
            self.display(value, main=True)


class WithIPython:
    """Runs cells in IPython, for its magics, its shell escapes and its formatters."""

    def __init__(self, channel: Channel, main: types.ModuleType, tasks: Tasks) -> None:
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
        shell.loop_runner = tasks.finish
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
        bundles = shell.display_formatter.mimebundle_formatter
        bundles.for_type_by_name("matplotlib.figure", "Figure", figure_forms)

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


def choose_runner(channel: Channel, tasks: Tasks) -> Plain | WithIPython:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        return WithIPython(channel, main, tasks)
    except Exception:  # A broken IPython is as good as none.
        return Plain(channel, main, tasks)


def start_python(channel: Channel, tasks: Tasks) -> Steps:
    runner = choose_runner(channel, tasks)
    pictures = Pictures(runner.display)
    patches = {
        "matplotlib.pyplot": pictures.patch_pyplot,
        "PIL.Image": pictures.patch_pillow,
        "asyncio": tasks.patch_asyncio,
        "multiprocessing.spawn": patch_spawn,
    }
    sys.meta_path.insert(0, Patches(patches))
    if "" not in sys.path:  # It was left out so far, lest a user's file shadow an import.
        sys.path.insert(0, "")
    return [lambda request: runner.run(request["code"]), lambda _: pictures.end_cell()]


def start_jupyter(channel: Channel, directory: str) -> Steps:
    kernel = load("jupyter").Kernel(directory, channel.send, channel.send_result)

    def run(request: Request) -> None:
        if request["env"]:
            raise ValueError("a Jupyter kernel takes no variables for a cell: set them in its code")
        kernel.run(request["code"])

    return [run]


def serve() -> None:
    channel = Channel()
    signal.signal(signal.SIGINT, channel.on_interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    tasks = Tasks()
    # An argument is the directory of a Jupyter kernel.
    steps = start_jupyter(channel, sys.argv[1]) if sys.argv[1:] else start_python(channel, tasks)

    def attempt(step: Callable[[Request], None]) -> None:
        try:
            try:
                channel.interruptible = True
                if step is steps[0]:
                    channel.send({"type": "started"})
                step(request)
            finally:
                channel.interruptible = False
        except BaseException as error:
            channel.send_error(error, format_error(error))
        if os.getpid() != channel.pid:  # The cell forked, and the child ran off its end.
            os._exit(0)

    start = os.getcwd()
    channel.send({"type": "done"})
    for line in channel.requests:
        request = json.loads(line)
        return_to(start)
        signal.signal(signal.SIGINT, channel.on_interrupt)
        channel.in_cell = True
        with variables(request["env"] or {}):
            for step in steps:
                attempt(step)
        channel.send({"type": "done"})
        tasks.run_until_readable(channel.requests.fileno())


serve()
