"""Units and scale words, and what a field's name says about its number."""

import re
from functools import lru_cache

UnitReadings = tuple[tuple[str, float], ...]
"""Each way to read a unit, as a dimension and its size in that dimension's base. `5m` has three readings."""

PERCENT, BYTES, SECONDS, COUNT = "percent", "bytes", "seconds", ""
CURRENCIES = frozenset(("dollars", "yuan", "euros", "pounds", "yen"))
CELSIUS, FAHRENHEIT = "celsius", "fahrenheit"

SCALES = {
    "hundred": 1e2,
    "thousand": 1e3,
    "million": 1e6,
    "mn": 1e6,
    "billion": 1e9,
    "bn": 1e9,
    "trillion": 1e12,
    "百": 1e2,
    "千": 1e3,
    "万": 1e4,
    "十万": 1e5,
    "百万": 1e6,
    "千万": 1e7,
    "亿": 1e8,
    "百亿": 1e10,
    "千亿": 1e11,
    "万亿": 1e12,
    "萬": 1e4,
    "億": 1e8,
}

# Names are in lower case, and a plural `s` is implied.
_NAMES: dict[str, UnitReadings] = {
    "%|percent|per cent|pct|percentage point|pp|个百分点": ((PERCENT, 1),),
    "‰": ((PERCENT, 0.1),),
    "bp|basis point|个基点": ((PERCENT, 0.01), ("bits", 1)),
    "成": ((PERCENT, 10),),
    "byte|字节": ((BYTES, 1),),
    # People write GB for both 10^9 and 2^30 bytes, but GiB only for the second.
    "kb|kilobyte": ((BYTES, 1e3), (BYTES, 2**10)),
    "mb|megabyte|兆": ((BYTES, 1e6), (BYTES, 2**20)),
    "gb|gigabyte": ((BYTES, 1e9), (BYTES, 2**30)),
    "tb|terabyte|t": ((BYTES, 1e12), (BYTES, 2**40)),
    "pb|petabyte": ((BYTES, 1e15), (BYTES, 2**50)),
    "kib|ki": ((BYTES, 2**10),),
    "mib": ((BYTES, 2**20),),
    "gib|gi": ((BYTES, 2**30),),
    "tib|ti": ((BYTES, 2**40),),
    "mi": ((BYTES, 2**20), ("metres", 1609.344)),
    "k": ((COUNT, 1e3), (BYTES, 1e3), (BYTES, 2**10)),
    "m": ((COUNT, 1e6), (BYTES, 1e6), (BYTES, 2**20), (SECONDS, 60), ("metres", 1), ("cores", 1e-3)),
    "g": ((BYTES, 1e9), (BYTES, 2**30), ("grams", 1)),
    "b": ((COUNT, 1e9), (BYTES, 1)),
    "kbps|kbit": (("bits", 1e3),),
    "mbps|mbit": (("bits", 1e6),),
    "gbps|gbit": (("bits", 1e9),),
    "core|vcpu|核": (("cores", 1),),
    "millicore": (("cores", 1e-3),),
    "ns|nanosecond|纳秒": ((SECONDS, 1e-9),),
    "µs|μs|microsecond|微秒": ((SECONDS, 1e-6),),
    "ms|msec|milli|millisecond|毫秒": ((SECONDS, 1e-3),),
    "s|sec|second|秒|秒钟": ((SECONDS, 1),),
    "min|minute|分钟": ((SECONDS, 60),),
    "分": ((SECONDS, 60), (COUNT, 1)),
    "h|hr|hour|小时|个小时": ((SECONDS, 3600),),
    "d|day|business day|working day|calendar day|天|个工作日|日内|日以内": ((SECONDS, 86400),),
    "week|周|个星期": ((SECONDS, 7 * 86400),),
    "month|个月": (("months", 1), (SECONDS, 30 * 86400)),
    "year|yr|岁|周年|年": (("months", 12), (SECONDS, 365 * 86400)),
    "decade": (("months", 120),),
    "$|usd|dollar|美元|美金": (("dollars", 1),),
    "cent|美分": (("dollars", 0.01), ("euros", 0.01)),
    "元|块钱|rmb|cny|yuan": (("yuan", 1),),
    "¥": (("yuan", 1), ("yen", 1)),
    "jpy|yen|日元": (("yen", 1),),
    "€|eur|euro|欧元": (("euros", 1),),
    "£|gbp|英镑": (("pounds", 1),),
    "pound": (("pounds", 1), ("grams", 453.592)),
    "mm|millimeter|毫米": (("metres", 1e-3),),
    "cm|centimeter|厘米": (("metres", 1e-2),),
    "meter|metre|米": (("metres", 1),),
    "km|kilometer|kilometre|kph|kmh|公里|千米": (("metres", 1e3),),
    "inch|inche|英寸": (("metres", 0.0254),),
    "ft|foot|feet|英尺": (("metres", 0.3048),),
    "mile|mph|英里": (("metres", 1609.344),),
    "l|liter|litre": (("litres", 1),),
    "ml|milliliter|毫升": (("litres", 1e-3),),
    "gram|克": (("grams", 1),),
    "kg|kilogram|公斤|千克": (("grams", 1e3),),
    "tonne|吨": (("grams", 1e6),),
    "lb": (("grams", 453.592),),
    "oz|ounce": (("grams", 28.3495),),
    "c": ((CELSIUS, 1), (COUNT, 1)),
    "f": ((FAHRENHEIT, 1), (COUNT, 1)),
    "°c|℃|degrees c|degrees celsius|celsius|摄氏度": ((CELSIUS, 1),),
    "°f|℉|degrees f|degrees fahrenheit|fahrenheit|华氏度": ((FAHRENHEIT, 1),),
    "°|degree|度": ((CELSIUS, 1), (FAHRENHEIT, 1)),
}
UNITS = {
    spelling: unit
    for names, unit in _NAMES.items()
    for name in names.split("|")
    for spelling in (name, f"{name}s")
    if spelling == name or (len(name) > 1 and name.isascii())
}

_FIELD_WORD = re.compile(r"(?<![a-z])[pP]\d{2,3}|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|%|[\u4e00-\u9fff]+")
_NOT_UNITS_IN_A_NAME = frozenset(
    ("min", "m", "k", "g", "b", "t", "d", "h", "day", "month", "year", "week", "hour", "core", "l")
)
_LABELS = frozenset(
    ("id", "pid", "port", "zip", "code", "phone", "version", "line", "index", "status", "year", "address")
)
_MONEY = frozenset(("price", "cost", "fare", "balance"))
_COUNTS = frozenset(("count", "num", "number", "quantity", "qty"))


@lru_cache(1024)
def field_words(field: str) -> tuple[str, ...]:
    """The words of a name in snake, kebab or camel case."""
    return tuple(word.lower() for word in _FIELD_WORD.findall(field))


def field_unit(field: str) -> UnitReadings:
    """The unit that a name such as `latency_ms` or `bytesUsed` gives its number."""
    words = field_words(field)
    if "per" in words:
        words = words[: words.index("per")]
    return next((UNITS[word] for word in reversed(words) if word in UNITS and word not in _NOT_UNITS_IN_A_NAME), ())


def is_label(field: str) -> bool:
    """Whether a field's number names something, and so is no amount."""
    return not _LABELS.isdisjoint(field_words(field)[-1:])


def is_money(field: str) -> bool:
    return not _MONEY.isdisjoint(field_words(field)[-1:])


def is_count_field(field: str) -> bool:
    """Whether a field says outright that it is a count, as `qty` does."""
    return not _COUNTS.isdisjoint(field_words(field))


def is_count(field: str) -> bool:
    """Whether a field counts things, as `retry_count` and `connections` do."""
    words = field_words(field)
    return is_count_field(field) or bool(words and re.search(r"[^su]s$", words[-1]))
