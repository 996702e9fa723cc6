"""Counts, times, sizes and fractions. A spelling with two readings, such as `1,500` seconds, is refused."""

import math
import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from app.settings.problems import shown
from app.settings.text import says_none, unquote

_NUMBER = r"\+?(?:\d+,(?!\d{3}(?!\d))\d+|(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d+)?)"
_THOUSANDS = r"[1-9]\d{0,2}(?:[, '\u2019\u202f\xa0]\d{3})+"
_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
}
_BYTES = {
    **dict.fromkeys(("", "b", "byte", "bytes"), 1),
    **{f"{letter}b": 1000**power for power, letter in enumerate("kmg", 1)},
    **{letter + tail: 1024**power for power, letter in enumerate("kmg", 1) for tail in ("", "i", "ib")},
}


def _text(value: object) -> str:
    return unquote(str(value)).lower()


def _amount(text: str, units: Mapping[str, float]) -> float | None:
    """The finite, non-negative quantity that `text` spells, if it spells one."""
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z%]*)", text)
    if not match or match[2] not in units:
        return None
    amount = float(match[1].replace(",", ".")) * units[match[2]]
    return round(amount, 12) if math.isfinite(amount) else None


def _whole(value: object, units: Mapping[str, float]) -> float | None:
    text = _text(value)
    if re.fullmatch(_THOUSANDS, text):
        text = re.sub(r"\D", "", text)
    # `1.000` is one in some countries and a thousand in others.
    return None if re.fullmatch(r"\d{1,3}\.\d{3}", text) else _amount(text, units)


def _count(value: object) -> int:
    amount = _whole(value, {"": 1, "k": 1000})
    if amount is None or amount != int(amount):
        raise ValueError(f"{shown(value)} is not a whole number of 0 or more; write plain digits, as in 64")
    return int(amount)


def _optional_count(value: object) -> int | None:
    return None if says_none(value) else _count(value)


def _limit(value: object) -> int | None:
    if (count := _optional_count(value)) == 0:
        raise ValueError("must be at least 1; write none to leave it unset")
    return count


def _port(value: object) -> int:
    if not re.fullmatch(r"\d{1,5}", text := _text(value).removeprefix(":")) or int(text) > 65535:
        raise ValueError(f"{shown(value)} is not a port; use a number from 0 to 65535")
    return int(text)


def _seconds(value: object) -> float:
    text = _text(value)
    parts = re.findall(r"\d+\s*[a-z]+", text) if re.fullmatch(r"(\d+\s*[hms][a-z]*\s*)+", text) else [text]
    amounts = [amount for part in parts if (amount := _amount(part, _SECONDS)) is not None]
    if len(amounts) < len(parts):
        raise ValueError(f"{shown(value)} is not a time of 0 or more; write it like 30, 1.5, 500ms or 2m")
    return sum(amounts)


def _seconds_or_off(value: object) -> float:
    return 0.0 if _text(value) in {"off", "none", "false"} else _seconds(value)


def _size(value: object) -> int:
    if (amount := _whole(value, _BYTES)) is None:
        raise ValueError(f"{shown(value)} is not a size; write it like 1048576, 512KiB or 32MiB")
    return round(amount)


def _fraction(value: object) -> float:
    if (amount := _amount(_text(value), {"": 1, "%": 0.01})) is None or amount > 1:
        raise ValueError(f"{shown(value)} is not between 0 and 1; write it like 0.95 or 95%")
    return amount


def _weight(value: object) -> float:
    if not (amount := _amount(_text(value), {"": 1})):
        raise ValueError(f"{shown(value)} is not a number above 0; write it like 2 or 0.5")
    return amount


def _positive(value: float) -> float:
    if value <= 0:
        raise ValueError("must be more than 0; raise it, or remove it for the default")
    return value


Count = Annotated[int, BeforeValidator(_count)]
OptionalCount = Annotated[int | None, BeforeValidator(_optional_count)]
Limit = Annotated[int | None, BeforeValidator(_limit)]
Port = Annotated[int, BeforeValidator(_port)]
Seconds = Annotated[float, BeforeValidator(_seconds)]
PositiveSeconds = Annotated[Seconds, AfterValidator(_positive)]
SecondsOrOff = Annotated[float, BeforeValidator(_seconds_or_off)]
Size = Annotated[int, BeforeValidator(_size), AfterValidator(_positive)]
Fraction = Annotated[float, BeforeValidator(_fraction)]
Weight = Annotated[float, BeforeValidator(_weight)]
