"""Reading the values out of a text. Answers and evidence go through the same reader.

One pattern finds them all in one pass. Each repeat in it is bounded or consumes what it scans, so the pass is linear.
"""

import re
from collections.abc import Iterable, Iterator

import cn2an
from msgspec.structs import replace
from text_to_num import text2num

from splitvane.scorers.provenance.parse import dates
from splitvane.scorers.provenance.parse.units import SCALES, SECONDS, UNITS, UnitReadings
from splitvane.scorers.provenance.parse.values import Identifier, ParsedValue, Quantity
from splitvane.scorers.turns import HAN

_NARROW = {ord(wide): ord(wide) - 0xFEE0 for wide in "０１２３４５６７８９％．：＄／＋－＝（）"} | str.maketrans(
    "￥\u00a0\u202f\u2009\u2212\u2011’", "¥   --'"
)


def narrow(text: str) -> str:
    """Full-width digits and typographic signs as ASCII, with every character left at its offset."""
    return text if text.isascii() else text.translate(_NARROW)


def _longest_of(names: Iterable[str]) -> str:
    return "(?:" + "|".join(map(re.escape, sorted(names, key=len, reverse=True))) + ")"


def _one_of(**patterns: str) -> str:
    """The first of these that matches, in a group of its name."""
    return "(?:" + "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items()) + ")"


_TAIL = r"(?:[._-]?[A-Za-z0-9]){0,120}+"
_DURATION = r"(?:\d{1,4}[dhm]){1,3}\d{1,2}(?:\.\d{1,9})?[hms]\b"
_CODE = (
    r"\d{1,4}(?:\.\d{1,5}){2,3}(?!,?\d)"  # An IPv4 address or a version.
    r"|\d{16,}+|\d{8}-[0-9a-f]{4}-[0-9a-f-]{22}"  # Too long for an amount; a UUID.
    r"|(?!\d{1,9}(?:[eE][+-]?\d\d?|x\d{1,5})\b)"  # Not 1e9 or 1920x1080, but a hash or a booking code.
    rf"\d{{1,15}}+(?:[A-Za-z]{{1,40}}+\d|[A-Z]{{4}}|(?<=\d{{5}})[a-f]{{1,6}}\b){_TAIL}"
)
_NUMBER = (
    r"\d{1,3}(?:\.\d{3}){1,4},\d\d?(?!\d)"  # 1.234,56
    r"|\d{1,3}(?:,\d\d){0,3}(?:[,']\d{3}){1,5}(?!\d)(?:\.\d{1,20})?"  # 1,234.56, 1'234 and 1,23,456
    r"|\d{1,15}(?:\.\d{1,20}|,\d\d?(?= ?[%€]))?(?:[eE][+-]?\d\d?\b)?"
)
_HEX_ADDRESS = r"(?:[0-9a-fA-F]{1,4}+::?){3,7}[0-9a-fA-F]{1,4}\b(?<!\d{4}:\d\d:\d\d:\d\d)"
_LINK = (
    r"https?://[^\s<>\"'`)\]*|\x80-\uffff]{1,500}+"
    r"|(?<![./:~>*}-])(?:/[\w.-]{1,80}+){2,20}+"
    r"|[\w.+-]{1,64}+@[\w-]{1,63}+(?:\.[\w-]{1,63}+){1,5}"
)
# A word with a digit in it, unless it is a prefix of prose, as in "mid-2019", or a currency's code.
_NAME = (
    r"(?=[A-Za-z][A-Za-z_-]{0,40}+\d)"
    rf"(?!(?i:(?:mid|top|under|over|pre|post|sub|early|late|to|and)-|usd|rmb|cny|eur|x)\d){_TAIL}"
)
_SMALL_WORD = (
    r"(?:(?:twen|thir|for|fif|six|seven|eigh|nine)ty|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)\b"
)
_WORDS = (
    rf"(?=(?i:ze|on|t[ewh]|f[oi]|s[ie]|e[il]|ni))(?i:{_SMALL_WORD}"
    rf"(?:[ -](?:{_SMALL_WORD}|hundred(?: and(?= {_SMALL_WORD}))?|thousand(?= {_SMALL_WORD}))){{0,8}})"
)
_HAN_DIGIT = "零〇一二两三四五六七八九"
_HAN_NUMBER = rf"百分之百|(?:百分之)?[{_HAN_DIGIT}十][{_HAN_DIGIT}十百千万亿]{{0,20}}(?:点[{_HAN_DIGIT}]{{1,6}})?"

# The first character chooses the branch, so that few patterns are tried at any one place.
_FROM_DIGIT = _one_of(
    date=dates.DATE_FROM_DIGIT, clock=dates.CLOCK_FROM_DIGIT, duration=_DURATION, code=_CODE, number=_NUMBER
)
_FROM_LETTER = _one_of(
    link=_LINK,
    iso_duration=r"PT(?:\d{1,5}[HMS]){1,3}\b",
    named_date=dates.DATE_FROM_LETTER,
    name=_NAME,
    words=_WORDS,
    named_clock=dates.CLOCK_FROM_LETTER,
)
_FROM_HAN = _one_of(han_date=dates.DATE_FROM_HAN, han_clock=dates.CLOCK_FROM_HAN, han=_HAN_NUMBER)
_VALUE = re.compile(
    rf"(?=[\w/{HAN}〇])(?:"
    rf"(?<![A-Za-z0-9])(?:(?P<address>{_HEX_ADDRESS})|(?=\d)(?![\d.]{{1,20}}+@[a-z]){_FROM_DIGIT}|(?=[\w/]){_FROM_LETTER})"
    rf"|(?![A-Za-z])(?:(?<=\dT)(?P<iso_clock>{dates.CLOCK_FROM_DIGIT}){dates.OFFSET}"
    rf"|(?<=[A-Za-z])(?P<glued>{_NUMBER})|{_FROM_HAN}))",
    re.ASCII,
)
_WORD_AFTER = re.compile(r"[ -]?([A-Za-zµμ]{1,16})(?: ([A-Za-z]{1,10}))?")
_HAN_SCALE = _longest_of(name for name in SCALES if not name.isascii())
_SIGN = _longest_of(name for name in UNITS if not (name.isascii() and name[0].isalpha()))
_SIGN_AFTER = re.compile(
    # 千米 is a unit, not a scale, and the 成 of 成员 and the 分 of 分别 start other words.
    rf" ?[多余]?(?P<scale>(?!千[米克]){_HAN_SCALE})?[多余]?(?P<unit>(?!成[员本功为交立]|分[之别]){_SIGN})?",
    re.IGNORECASE,
)
_CURRENCY_BEFORE = re.compile(r"([$€£¥]|USD|RMB|CNY|EUR|GBP) {0,2}[-(]?$")
_SIGN_BEFORE = re.compile(rf"(?:^|[^\d%)\n ] |  |[(:=|,*$~{HAN}])[-+]$")
_DURATION_PART = re.compile(r"([\d.]+)([dhms])")
_RANGE = re.compile(r" ?(?:[-–~至到]|to) ?")
_A_FEW = re.compile("(?:一两|两三|三四|三五|四五|五六|六七|七八|八九)[十百千万]?")
"""As "two or three" does, these name no number."""
_LETTER_SCALES = {"k": 1e3, "m": 1e6, "mm": 1e6, "b": 1e9, "t": 1e12}


def read(text: str) -> list[ParsedValue]:
    """The values in a text that has been through `narrow`, in order."""
    values: list[ParsedValue] = []
    for match in _VALUE.finditer(text):
        kind = match.lastgroup or ""
        written, (start, end) = match[kind], match.span(kind)
        if kind in ("number", "glued"):
            _append(values, _signed(_with_unit(text, start, end, *_digits(written)), text), text)
        elif kind in ("name", "code", "link", "address"):
            written = written.rstrip(".,;:!?")
            values.append(Identifier(start, start + len(written), written))
        elif kind.endswith("date"):
            values.extend(dates.days(written, start, end))
        elif kind.endswith("clock"):
            values.append(dates.clock(written, start, end))
        elif kind.endswith("duration"):
            values.append(_duration(written.lower(), start, end))
        else:
            values.extend(_spelled(text, start, end))
    return values


def _digits(written: str) -> tuple[float, float]:
    """A number, and the worth of its last digit."""
    if written.isdigit():
        return float(written), 1
    if "," in written[-3:]:  # A decimal comma.
        written = written.replace(".", "").replace(",", ".")
    written = written.replace(",", "").replace("'", "")
    mantissa, _, exponent = written.lower().partition("e")
    return float(written), 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2]))


def _with_unit(text: str, start: int, end: int, number: float, step: float) -> Quantity:
    """A number with the currency before it, and the scale and unit after it."""
    scale = 1.0
    unit: UnitReadings = ()
    if currency := _CURRENCY_BEFORE.search(text, max(start - 5, 0), start):
        unit = UNITS[currency[1].lower()]
        start = currency.start() if currency.end(1) == start else start
    elif start and text[start - 1] == "." and step == 1 and not text[max(start - 2, 0) : start - 1].strip(" (=$"):
        step = 10.0 ** (start - end)  # As in ".5".
        number *= step
    word = _WORD_AFTER.match(text, end)
    if word and (factor := SCALES.get(word[1].lower()) or (unit and _LETTER_SCALES.get(word[1].lower()))):
        scale, end = factor, word.end(1)
        word = _WORD_AFTER.match(text, end)
    if word is None:
        if (sign := _SIGN_AFTER.match(text, end)) and sign.lastgroup:
            # 2015年 is a year, not so many years.
            is_year = sign["unit"] == "年" and number > 1000 and not sign["scale"]
            scale *= SCALES.get(sign["scale"], 1)
            return Quantity(
                start, sign.end(), number, step, scale, () if is_year else UNITS.get((sign["unit"] or "").lower(), unit)
            )
    elif not unit:
        for group in range(word.lastindex or 1, 0, -1):
            name = text[word.start(1) : word.end(group)].lower()
            # The `s` of "1990s" is no unit.
            if name in UNITS and not (name == "s" and number % 10 == 0 and 1500 < number < 2100):
                return Quantity(start, word.end(group), number, step, scale, UNITS[name])
    return Quantity(start, end, number, step, scale, unit)


def _signed(quantity: Quantity, text: str) -> Quantity:
    """A dash after a word or a number joins or subtracts, and one that opens a line of prose may be a bullet."""
    start = quantity.start
    if text[start - 1 : start] not in ("-", "+") or not _SIGN_BEFORE.search(text[max(start - 3, 0) : start]):
        return quantity
    return replace(quantity, sign=-1 if text[start - 1] == "-" else 1)


def _append(values: list[ParsedValue], quantity: Quantity, text: str) -> None:
    """Add a quantity, which may finish the one before it."""
    last = values[-1] if values else None
    if isinstance(last, Quantity) and quantity.start - last.end <= 5:
        gap = text[last.end : quantity.start]
        if not gap and last.scale > quantity.amount and not last.unit:  # 3万5千
            step = quantity.step * quantity.scale
            values[-1] = Quantity(last.start, quantity.end, last.amount + quantity.amount, step, 1, quantity.unit)
            return
        # Both ends of "5 to 7 days" and of "between 5 and 7 days" have the unit.
        joined = is_range(last, quantity, text) or (gap in (" and ", " or ") and last.number < quantity.number)
        is_formula = text.endswith(("× (", "* (", "×(", "*("), 0, last.start)  # × (1 - 15%)
        if joined and not is_formula and not last.unit and last.scale == 1 and not last.may_be_a_year:
            values[-1] = replace(last, unit=quantity.unit, scale=quantity.scale)
    values.append(quantity)


def is_range(first: Quantity, second: Quantity, text: str) -> bool:
    return bool(_RANGE.fullmatch(text, first.end, second.start))


def _duration(written: str, start: int, end: int) -> Quantity:
    """A length of time such as `1h30m` or `PT1H30M`."""
    pieces = [(float(number), dict(UNITS[unit])[SECONDS]) for number, unit in _DURATION_PART.findall(written)]
    return Quantity(start, end, sum(number * size for number, size in pieces), pieces[-1][1], 1, UNITS["s"])


def _spelled(text: str, start: int, end: int) -> Iterator[Quantity]:
    written = text[start:end]
    numeral = written.removeprefix("百分之")
    if _A_FEW.fullmatch(numeral):
        return
    try:
        if written.isascii():
            number = float(text2num(written.lower(), "en"))
        else:
            number = 100.0 if numeral == "百" else float(cn2an.cn2an(numeral, "normal"))
    except (ValueError, KeyError):  # Number words that make no number, as in "one two".
        return
    quantity = _with_unit(text, start, end, number, 10.0 ** -len(numeral.partition("点")[2]))
    yield replace(quantity, spelled=True, unit=quantity.unit if numeral == written else UNITS["%"])


def whole_durations(values: list[ParsedValue], text: str) -> Iterator[tuple[Quantity, list[Quantity]]]:
    """Lengths of time that are written in pieces, as "2 hours and 5 minutes" is, each with its pieces."""
    groups: list[list[tuple[Quantity, float]]] = []
    for value in values:
        if isinstance(value, Quantity) and value.unit and (size := dict(value.unit).get(SECONDS)):
            last, larger = groups[-1][-1] if groups else (value, 0)
            if (
                size < larger
                and value.start - last.end < 7
                and text[last.end : value.start].strip(" ,") in ("", "and", "零")
            ):
                groups[-1].append((value, size))
            else:
                groups.append([(value, size)])
    for group in groups:
        if len(group) > 1:
            seconds = sum(piece.amount * size for piece, size in group)
            whole = Quantity(group[0][0].start, group[-1][0].end, seconds, group[-1][1], 1, UNITS["s"])
            yield whole, [piece for piece, _ in group]
