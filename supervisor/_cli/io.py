"""What commands read and print. Results go to stdout, and all else to stderr."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from actors._common import codec
from actors._common.errors import UsageError
from actors._common.text import inert, one_line
from actors._values import parse_number

if TYPE_CHECKING:
    from supervisor._views.results import OpenCall, RunSummary, UsageReport


def say(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2 if sys.stdout.isatty() else None))


def print_result(result: Any, as_json: bool, shown: str = "") -> None:
    """``shown`` is text that has just streamed to stderr. One terminal does not get it twice."""
    if shown and not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno()):
        shown = ""
    if as_json:
        print_json(codec.jsonable(result))
    elif (
        isinstance(result, dict)
        and list(result) == ["output", "usage"]
        and _is_usage(result["usage"])
    ):
        if not _ends_with_answer(shown, result["output"]):
            print_result(result["output"], as_json, shown)
        say(spell_usage(result["usage"]))
    elif isinstance(result, str):
        if not shown or result != shown:
            print(inert(result.removeprefix(f"{shown}\n") if shown else result))
    elif result is not None:
        print(inert(json.dumps(codec.jsonable(result), indent=2, ensure_ascii=False)))


def _ends_with_answer(shown: str, output: object) -> bool:
    """A reply may have words before its answer, and a typed answer is JSON, perhaps in a box."""
    if isinstance(output, str):
        return bool(shown and output) and shown.endswith(output)
    try:
        plain = codec.jsonable(output)
        return json.loads(shown) in (plain, {"value": plain})
    except (ValueError, RecursionError):
        return False


def _is_usage(value: object) -> bool:
    return isinstance(value, dict) and "cut_off_calls" in value


def spell_usage(usage: UsageReport) -> str:
    def spell(tokens: int, usd: float | None) -> str:
        return f"{tokens:,} tokens, " + ("price unknown" if usd is None else f"${usd:,.4f}")

    text = spell(usage["tokens"], usage["cost_usd"])
    if calls := usage["cut_off_calls"]:
        cut_off = spell(usage["cut_off_tokens"], usage["cut_off_cost_usd"])
        text += f" (of that, for {calls} cut-off call{'s' * (calls > 1)}: {cut_off})"
    return text


def spell_call(call: OpenCall) -> str:
    """The call with its arguments in full, since a person decides on it."""
    arguments = json.dumps(call["arguments"], ensure_ascii=False)
    return f"{call['name']} (step {call['step']}) with {arguments}"


def when(moment: str) -> str:
    return moment[:19].replace("T", " ")


def status(run: RunSummary) -> str:
    return run["status"] + (f" ({run['reason']})" if run["reason"] else "")


def brief(value: object, width: int = 60) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), width)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = [header, *(["" if cell is None else inert(str(cell)) for cell in row] for row in rows)]
    widths = [max(len(cell) for cell in column) for column in zip(*table, strict=True)]
    for row in table:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def read_json(flag: str, text: str) -> Any:
    """JSON given in place, or in a file as @FILE; @- is stdin."""
    source: str | bytes = text
    if text == "@-":
        source = sys.stdin.buffer.read()
    elif text.startswith("@"):
        try:
            with open(os.path.expanduser(text[1:]), "rb") as file:
                source, flag = file.read(), text[1:]
        except OSError as error:
            raise UsageError(f"{flag}: cannot read {text[1:]}: {error.strerror}") from None
    try:
        # Given bytes, it knows UTF-8, UTF-16 and their BOMs.
        return json.loads(source, parse_float=parse_number)
    except UnicodeDecodeError:
        raise UsageError(f"{flag} is not in UTF-8 or UTF-16; save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{flag} is over the nesting limit") from None
    except ValueError as error:
        hint = """; a string needs quotes, as in '"text"'""" if text[:1].isalpha() else ""
        raise UsageError(f"{flag} is not valid JSON: {error}{hint}") from None


def write_id(path: str, id: str) -> None:
    """A reader finds the whole id in the file, or no file."""
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "w", encoding="utf-8") as file:
            file.write(f"{id}\n")
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise UsageError(f"cannot write the id {id!r} to {path}: {error.strerror}") from None
