"""Masks secrets and personal data (PII) in text that leaves for a judge, a webhook or a file.

A value is recognised by its form (see `sensitive`) or by the name of its field: in JSON, in a table, or in a sentence.
It is then replaced wherever it appears, always by the same placeholder, such as `[email_1]`.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from splitvane.scorers import columns
from splitvane.scorers.sensitive import Sensitive, SensitiveKind, find, plain, without_overlaps
from splitvane.scorers.turns import parsed
from splitvane.transcript import Transcript

T = TypeVar("T")

MIN_REPEATED_CHARS = 4
"""A shorter value, such as a card's security code, is masked only in its field: elsewhere it may be anything."""
MAX_SHAPES = 32
"""Look-ups for one token of a text, which keeps the time linear."""
MAX_DEPTH = 100
SHORT_TEXT_CHARS = 12

_IS = r"""[\\"'*`]{0,3}(?:\s{0,3}[:=]|>| is:?| ?[是为]:?)[ *`\t]{0,4}"""
_QUOTED = r"""\\?"((?:[^"\\\n]|\\[^"]|\\"(?![,}])){1,4000}+)\\?"|'([^'\n]{1,4000})'"""
_VALUE_END = r"""(?=[,;<"']|&\w{1,40}=| {0,8}(?:[\r\n]|$)| [\w-]{1,40}[=:])"""
_WORD_VALUE = (
    rf"{_IS}(?:{_QUOTED}|(?<![a-z] )(?![/~]|[\w.]{{1,80}}[(\[])"
    rf"((?:[!#-%(-+\--:=?-~]|&(?!\w{{1,40}}=)){{3,4000}}+){_VALUE_END}"
    r"|(?<=is )(?-i:(?=\S{0,100}[A-Z!@#$%*]))([!-~]{5,100}?)(?=[.,]?(?:\s|$)))"  # Not "the password is wrong".
)
_TEXT_VALUE = rf"""{_IS}(?:{_QUOTED}|(?<![a-z] )([^\s"'{{\[<][^\r\n,;|<，。；]{{0,80}}))"""


def _number(pattern: str) -> str:
    return rf"""(?:{_IS}| (?:(?:me |us |him |her |them )?(?:at|on) )?|)[\\"'#\[]{{0,3}}({pattern})(?!\w|\.\d)"""


_FIELDS: tuple[tuple[SensitiveKind, str, str], ...] = (
    (
        "secret",
        r'pass_?(?:word|wd|phrase|code)(?:_hash)?|(?<=_)pass|pass(?="|: ")|pwd|secret'
        r"|(?:secret|access|api|private|account)_?key"
        r"|(?<!page)(?<!page.)(?<!next)(?<!next.)token(?!s)|credential|cookie|密码|口令|密钥|令牌",
        _WORD_VALUE,
    ),
    ("secret", "authorization", rf"""{_IS}["']?(?:Basic|Bearer|Token) ([\w.~+/=-]{{8,}}+)"""),
    ("secret", "curl|mysql", r"""[^\n]{0,200}? (?:-p(?=\S)|(?:-u|--user) ["']?[^\s:]{1,64}:)([^\s"']{3,200})"""),
    ("email", "e?_?mail(?:_?address)?", rf"""{_IS}["']?([^\s"'@]{{1,64}}@[\w.-]{{1,200}}\w)"""),
    ("secret", "cv[vc]2?|(?:security|verification)_?code|pin(?:_?code)?|otp|验证码", _number(r"\d{3,8}")),
    (
        "phone",
        "(?:tele|cell)?phone|mobile|cell|tel|fax|whatsapp|msisdn|电话|手机"
        "|(?:call|text|reach)(?= )|contact|my(?=_number)",
        _number(r"\+?\(?\d(?:[ ().-]{0,2}\d){6,14}"),
    ),
    (
        "national_id",
        r"ssn|social_?security|(?:national|tax|government)_?id|passport|driv(?:er'?s?|ing)_?licen[cs]e|nino|aadhaar"
        "|身份证|护照",
        _number(r"(?-i:[A-Z]{0,5}\d(?:[ -]?\d){4,17}[A-Z\d]{0,6})"),
    ),
    ("card", "(?:credit|debit)?card|cc|pan|银行卡|信用卡|卡", _number(r"\d(?:[ -]?\d){11,18}")),
    ("account", "bank_?account|(?:account|routing)(?=_?n[uo])|银行账", _number(r"\d(?:[ -]?\d){5,19}")),
    ("birth_date", "dob|date_?of_?birth|birth_?(?:date|day)|出生日期|生日", _number(r"\d{1,4}[./-]\d\d?[./-]\d{1,4}")),
    ("name", "(?:first|last|full|given|family|middle|customer|patient|holder)_?name|surname|姓名", _TEXT_VALUE),
    (
        "address",
        "(?:street|home|postal|mailing|shipping|billing)_?address|address_?(?:line_?)?[12]|住址|收货地址",
        _TEXT_VALUE,
    ),
    ("address", "address", rf"(?={_IS}[\"']?\d{{1,5}} [A-Z]){_TEXT_VALUE}"),
)
"""Each kind, the names of its fields, and what follows the name. `_` in a name also stands for a space or a dash."""
_NAMES = [name.replace("_", "[ _-]") for _, name, _ in _FIELDS]
_FIELD = re.compile(
    rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?=[^\s\d])"
    rf"(?i:(?:({')|('.join(_NAMES)}))(?:[ _-]?(?:number|num|no\b\.?|号码?))?s?)(?![a-z])"
)
# Where `_FIELD` may match. With no groups and one letter case, the search is five times as fast.
_NAME_IN_LOWER_CASE = re.compile(rf"(?<![a-z])(?=[^\s\d])(?={'|'.join(_NAMES)})")
_CAMEL_HUMP = re.compile("[A-Z](?<=[a-z].)")
_CASE_OF_AN_ASCII_LETTER = re.compile("[İıſ\u212a]")
_VALUES = [re.compile(value, re.ASCII | re.IGNORECASE) for _, _, value in _FIELDS]
_NAMED_ELSEWHERE = frozenset(("value", "number", "home", "work"))
"""As are `value` in {"name": "DB_PASSWORD", "value": …} and `number` in {"card": {"number": …}}."""
_NOT_TEXT = ("role", "name", "finish_reason", "continues")
_NO_VALUE = re.compile(
    r"(?i:null|none|true|false|n/a|unknown|required|string|str|redacted"
    r"|your[_-].*|.{0,12}(?:x{5}|\*{3}|\.{3}).*)[}\]]*"
    r"|[-*.]+|\$[A-Z_\d]+|\$?[{<\[].*[}>\]]\W?"
)
"""What fills a field that holds nothing: a type, a variable, an example, or a placeholder."""
_TOKEN = re.compile(r"[A-Za-z0-9]+|[^\W\x00-\x7f]")
_DIGITS = re.compile(r"(?<![\w.])(?:\((?=\d{1,5}\)))?\d(?:[ ().-]{0,2}\d){6,18}(?!\w)", re.ASCII)
_HALF_WIDTH = {wide: wide - 0xFEE0 for wide in map(ord, "０１２３４５６７８９＋－（）＠．：")} | {0xA0: 32, 0x2011: 45}


def _field_names(text: str) -> Iterator[re.Match[str]]:
    """As `_FIELD.finditer`, but faster."""
    if len(text) < SHORT_TEXT_CHARS or _CASE_OF_AN_ASCII_LETTER.search(text):
        return _FIELD.finditer(text)
    starts = [*_NAME_IN_LOWER_CASE.finditer(text.lower()), *_CAMEL_HUMP.finditer(text)]
    found: list[re.Match[str]] = []
    for start in sorted(map(re.Match.start, starts)):
        if (not found or start >= found[-1].end()) and (field := _FIELD.match(text, start)):
            found.append(field)
    return iter(found)


def _named(text: str) -> Iterator[Sensitive]:
    """Values that follow the name of a sensitive field."""
    for field in _field_names(text):
        row = (field.lastindex or 1) - 1
        if value := _VALUES[row].match(text, field.end()):
            group = value.lastindex or 1
            if not _NO_VALUE.fullmatch(value[group]):
                yield Sensitive(_FIELDS[row][0], *value.span(group))


def _may_be_sensitive(field: str) -> bool:
    return bool(_FIELD.search(f'{field}: "'))


def _in_field(field: str, value: str) -> SensitiveKind | None:
    """The kind of a value that fills a JSON field or a table's cell."""
    found = _named(f"{field}: {json.dumps(value, ensure_ascii=False)}") if _may_be_sensitive(field) else ()
    return next((item.kind for item in found if item.start <= len(field) + 3 < item.end), None)


def _in_tables(text: str) -> Iterator[Sensitive]:
    start = 0
    lines = text.split("\n")
    for line, row in zip(lines, columns.rows(lines), strict=True):
        for cell in row:
            value = line[cell.start : cell.end].strip(' "\r')
            if kind := _in_field(cell.heading.strip(), value):
                at = start + line.index(value, cell.start)
                yield Sensitive(kind, at, at + len(value))
        start += len(line) + 1


def _key(kind: SensitiveKind, value: str) -> str:
    """Equal for two spellings of one value, such as a phone number with and without its country code."""
    if kind == "secret":
        return value
    return plain(value)[-9:] if kind == "phone" else plain(value)


class Masker:
    """Use one for all the texts of a conversation or a message. `users` are ids to mask wherever they appear."""

    def __init__(self, users: Iterable[str | None] = ()) -> None:
        self._placeholders: dict[str, str] = {}
        self._counts = Counter[SensitiveKind]()
        self._spans: dict[tuple[str, str], list[Sensitive]] = {}
        self._by_token = defaultdict[str, set[tuple[int, int]]](set)
        """For the longest token of each value met so far: where in the value it starts, and the value's length."""
        self._values: dict[str, SensitiveKind] = {}
        self._numbers: dict[str, SensitiveKind] = {}
        self._may_be_sensitive = cache(_may_be_sensitive)
        for user in filter(None, users):
            self._remember("user", user)

    @property
    def masked(self) -> dict[SensitiveKind, int]:
        """How many distinct values of each kind were replaced, for a preview."""
        return dict(self._counts)

    def __call__(self, value: T) -> T:
        """A masked copy of a text, or of any JSON value. A number that is masked becomes text."""
        masked: T = self._mask([value])[0]
        return masked

    def transcript(self, transcript: Transcript) -> Transcript:
        """A masked copy of all its text. Roles and the names of tools stay."""
        texts: list[Any] = []
        _with_texts(transcript, texts.append)
        masked = iter(self._mask(texts))
        return _with_texts(transcript, lambda _: next(masked))

    def _mask(self, values: list[Any]) -> list[Any]:
        copies = list(map(_with_leaves, values))
        leaves = dict.fromkeys(leaf for _, own in copies for leaf in own)
        # All values are learned first, so that they are also masked where they come before their field.
        for leaf in leaves:
            self._learn(*leaf)
        changed = {leaf: masked for leaf in leaves if (masked := self._replace(*leaf)) != leaf[0]}
        return [
            copy if changed.keys().isdisjoint(own) else _walk(value, lambda *leaf: changed.get(leaf, leaf[0]))
            for value, (copy, own) in zip(values, copies, strict=True)
        ]

    def _learn(self, text: str, field: str) -> None:
        if (text, field) not in self._spans:
            narrow = text if text.isascii() else text.translate(_HALF_WIDTH)
            found = [*(_in_tables(narrow) if "\n" in text else ()), *_named(narrow), *find(narrow, loosely=True)]
            if self._may_be_sensitive(field) and (kind := _in_field(field, narrow)):
                found = [Sensitive(kind, 0, len(text))]
            self._spans[text, field] = found
            for item in found:
                self._remember(item.kind, narrow[item.start : item.end])

    def _remember(self, kind: SensitiveKind, value: str) -> None:
        long_enough = len(value) >= MIN_REPEATED_CHARS or (kind == "name" and len(value.encode()) > 2)
        if long_enough and (token := max(_TOKEN.finditer(value), key=lambda token: len(token[0]), default=None)):
            if len(shapes := self._by_token[token[0]]) < MAX_SHAPES:
                shapes.add((token.start(), len(value)))
            self._values.setdefault(value, kind)
        if (key := _key(kind, value)).isdigit():
            self._numbers.setdefault(key, kind)

    def _repeats(self, text: str) -> Iterator[Sensitive]:
        """Where the values met so far appear."""
        known_tokens = self._by_token and self._by_token.keys() & _TOKEN.findall(text)
        for token in _TOKEN.finditer(text) if known_tokens else ():
            for offset, length in sorted(self._by_token[token[0]], reverse=True) if token[0] in known_tokens else ():
                start = token.start() - offset
                if start >= 0 and (kind := self._values.get(text[start : start + length])):
                    yield Sensitive(kind, start, start + length)
        for run in _DIGITS.finditer(text) if self._numbers else ():
            if known := self._numbers.get(plain(run[0])) or self._numbers.get(_key("phone", run[0])):
                yield Sensitive(known, *run.span())

    def _replace(self, text: str, field: str) -> str:
        narrow = text if text.isascii() else text.translate(_HALF_WIDTH)
        if not (found := [*self._spans[text, field], *self._repeats(narrow)]):
            return text
        pieces: list[str] = []
        end = 0
        for item in without_overlaps(found):
            key = _key(item.kind, narrow[item.start : item.end])
            if key not in self._placeholders:
                self._counts[item.kind] += 1
                self._placeholders[key] = f"[{item.kind}_{self._counts[item.kind]}]"
            pieces += text[end : item.start], self._placeholders[key]
            end = item.end
        return "".join(pieces) + text[end:]


def mask(text: str) -> str:
    """One text on its own, masked."""
    return Masker()(text)


def _with_texts(value: T, change: Callable[[Any], Any]) -> T:
    """A transcript, or a part of one, with each text changed."""
    if isinstance(value, tuple):
        return cast(T, tuple(_with_texts(item, change) for item in value))
    if isinstance(value, msgspec.Struct):
        fields = (name for name in value.__struct_fields__ if name not in _NOT_TEXT)
        return msgspec.structs.replace(value, **{name: _with_texts(getattr(value, name), change) for name in fields})
    return cast(T, change(value))


def _with_leaves(value: Any) -> tuple[Any, dict[tuple[str, str], str]]:
    """A copy of a JSON value, and each distinct text in it with its field."""
    leaves: dict[tuple[str, str], str] = {}
    return _walk(value, lambda text, field: leaves.setdefault((text, field), text)), leaves


def _walk(value: Any, change: Callable[[str, str], str], field: str = "", depth: int = 0) -> Any:
    """Change each text and long number, given its field. JSON in a text is decoded, so that escapes hide nothing."""
    if depth > MAX_DEPTH:
        return "[nested too deeply]"
    if isinstance(value, str):
        if value.lstrip()[:1] in ("{", "[") and isinstance(inner := parsed(value), dict | list):
            changed = _walk(inner, change, field, depth + 1)
            return value if changed == inner else json.dumps(changed, ensure_ascii=False)
        return change(value, field)
    if isinstance(value, int):
        return value if value < 100 or (text := change(str(value), field)) == str(value) else text
    if isinstance(value, dict):
        return {
            change(key, "") if isinstance(key, str) else key: _walk(
                item, change, _name_in(value, field) if str(key).lower() in _NAMED_ELSEWHERE else str(key), depth + 1
            )
            for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return type(value)([_walk(item, change, field, depth + 1) for item in value])
    return value


def _name_in(record: dict[Any, Any], field: str) -> str:
    named = next((item for key, item in record.items() if str(key).lower() in ("name", "key")), None)
    return named if isinstance(named, str) else field
