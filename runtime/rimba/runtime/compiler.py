"""How kernels are compiled and cached.

Kernels allocate nothing and count no references: callers pass every buffer in. They never use
`fastmath`, which would break the routing of NaN.
"""

import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys

from rimba.runtime.arrays import Array

U: Any = np.uint64
"""Makes an index unsigned, which spares the test for a negative one."""
S = cast(Callable[[Any], int], np.int64)
"""Makes a number a signed integer. Numba's `int` keeps an unsigned one, and mixing the two gives a float."""

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_OUR_IMPORT = re.compile(rb"^from (rimba[\w.]+) import", re.MULTILINE)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that Python calls. Its machine code is kept on disk wherever a folder can be written."""
    compiled = numba.njit(**_OPTIONS)(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        _announce("No folder can be written, so this repeats; set NUMBA_CACHE_DIR to keep the result.")
    return cast(Function, compiled)


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that only other kernels call."""
    return cast(Function, _inner(function))


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """An inner kernel that is compiled into each caller, where constant arguments fold away."""
    return cast(Function, _inner(function, forceinline=True))


def frozen(array: Array) -> Array:
    """A read-only view. Numba compiles anew for a read-only array, so inputs are always given as one."""
    view = array.view()
    view.flags.writeable = False
    return view


def _inner(function: Callable[..., Any], **options: bool) -> Any:
    compiled = numba.njit(no_cpython_wrapper=True, pipeline_class=_InnerCompiler, **options, **_OPTIONS)(
        function
    )
    typed = compiled.get_call_template
    # Numba would compile it again for each constant argument.
    compiled.get_call_template = lambda types, named: typed(tuple(map(numba.types.unliteral, types)), named)
    return compiled


class _InnerCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, library or _InnerLibrary(target.codegen(), "inner"), *rest)


class _InnerLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Code that is only linked into its callers, and optimised and turned into machine code there.

    Numba would do both at every level of the calls, which doubles the time to compile.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache looks at a kernel's file alone, and would keep old code of those it calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _stamp(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first imports the whole compiler, which loading doesn't need.
        rtsys.initialize(context)
        loaded = self._load_overload(signature, context)
        if loaded is None:
            _announce("This happens once.")
        return loaded


@functools.cache
def _stamp(module: str) -> bytes:
    """A hash of a module's source and of all that it imports from us."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    imported = [_stamp(name.decode()) for name in _OUR_IMPORT.findall(source)]
    return hashlib.sha256(b"".join([source, *imported])).digest()


@functools.cache
def _announce(outlook: str) -> None:
    print(f"Compiling Rimba's kernels for this machine, which takes up to 25 s. {outlook}", file=sys.stderr)
