"""Noticing a forgotten ``await`` before a step, which would otherwise drop the step in silence.

Python warns when it discards a coroutine that never ran. Raised as an error, that warning reaches
``sys.unraisablehook`` with the coroutine, so steps that are awaited pay nothing for this check.
"""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from types import CoroutineType

from actors._common.failure import Failure, here
from actors._common.handles import current_context
from actors._engine.line import Line


def watch() -> None:
    """From now on, a step that is discarded in this process is reported to its run."""
    warnings.filterwarnings("error", r"coroutine 'Context\.\w+' was never awaited", RuntimeWarning)
    if getattr(sys.unraisablehook, "func", None) is not _hook:
        sys.unraisablehook = functools.partial(_hook, sys.unraisablehook)


def _hook(
    previous: Callable[[sys.UnraisableHookArgs], object], unraisable: sys.UnraisableHookArgs
) -> None:
    coroutine, ctx = unraisable.object, current_context.get(None)
    if (
        ctx
        and isinstance(coroutine, CoroutineType)
        and coroutine.__qualname__.startswith("Context.")
    ):
        _report(ctx._line, f"ctx.{coroutine.__name__}")
    else:
        previous(unraisable)


def _report(line: Line, verb: str) -> None:
    text, where = f"{verb}(...) was never awaited, so it did nothing; put 'await' before it", here()
    # An exception may rightly discard steps that were made in advance. And a run that has already
    # gone on without the step must still be able to finish.
    if line.has_raised or line.replaying:
        line.log_once(f"#unawaited:{verb}", f"warning: {text}\n{where}".rstrip())
    else:
        line.fail(Failure("UsageError", text, where))
