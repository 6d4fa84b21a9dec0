"""Runs in each process that multiprocessing spawns from a cell, which lacks what cells defined.

A worker that cannot unpickle its task dies, and its pool then waits for ever. So every missing
name gets a stand-in that can be unpickled, and that says what is wrong as soon as it is used.
"""

from __future__ import annotations

import sys


def refuse_unless_unpickling(name: str) -> None:
    user = sys._getframe(2)
    in_multiprocessing = user.f_globals.get("__name__", "").startswith("multiprocessing.")
    if not (in_multiprocessing and user.f_code.co_name in ("get", "recv", "_main")):
        raise RuntimeError(
            f"{name} was defined in a cell, which a spawned process cannot import: "
            "use multiprocessing.get_context('fork'), or put it in a file and import that"
        )


class Missing(type):
    """Stands for a function or a class."""

    def __call__(cls, *_args: object, **_kwargs: object) -> object:
        refuse_unless_unpickling(cls.__name__)
        return super().__call__()

    def __getattr__(cls, _name: str) -> Missing:
        refuse_unless_unpickling(cls.__name__)
        return cls

    def __repr__(cls) -> str:
        refuse_unless_unpickling(cls.__name__)
        return cls.__name__


class Instance:
    """Stands for an object of a missing class."""

    def __new__(cls, *_args: object, **_kwargs: object) -> Instance:
        return super().__new__(cls)

    def __getattr__(self, *_args: object) -> object:
        refuse_unless_unpickling(type(self).__name__)
        return type(self)

    __setitem__ = __setstate__ = __call__ = __getattr__

    def __repr__(self) -> str:
        refuse_unless_unpickling(type(self).__name__)
        return type(self).__name__


def stand_in(name: str) -> Missing:
    if name.startswith("__"):
        raise AttributeError(name)
    return Missing(name, (Instance,), {})


vars(sys.modules["__main__"])["__getattr__"] = stand_in
