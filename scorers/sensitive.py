"""Finds secrets and personal data (PII) that can be told by their form. `masking` adds those told by a field's name.

Every pattern starts at a fixed prefix or a token's edge and has bounded repeats, so a search takes linear time.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Literal

import phonenumbers

SensitiveKind = Literal[
    "secret", "email", "phone", "card", "national_id", "iban", "account", "birth_date", "name", "address", "user"
]

PHONE_REGIONS = ("US", "CN", "GB", "DE", "FR", "IN", "JP", "KR", "AU", "BR", "MX", "RU", "NL")
"""The countries whose numbers are recognised without a country code."""


@dataclass(frozen=True)
class Sensitive:
    kind: SensitiveKind
    start: int
    end: int
    name: str = ""
    """What it is, in words that do not give it away."""


@dataclass(frozen=True)
class _Rule:
    kind: SensitiveKind
    name: str
    clue: re.Pattern[str]
    """Every match holds it, and it is much quicker to search for."""
    pattern: re.Pattern[str]
    """Its first group is the value."""
    valid: Callable[[str], bool] = bool


def plain(value: str) -> str:
    """A value without its case and separators, so that two spellings of it compare equal."""
    return re.sub(r"[\s().+-]", "", value).lower()


def _is_filled_in(value: str) -> bool:
    """Not a placeholder, a variable or a value that is already masked."""
    return not re.search(r"(?i)x{5}|\*{3}|\.{3}|your[_-]|redacted|placeholder|^[$<{\[%]", value)


def _is_password(value: str) -> bool:
    """Prose and code also follow "password:", so a value must mix letters with digits and be no expression."""
    mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return bool(mixed) and _is_filled_in(value) and not re.search(r"[(\[]|://|^[/~]|^[a-z\d]+-[a-z]+$", value)


def _is_card(value: str) -> bool:
    """Luhn's check (ISO/IEC 7812-1), at a length that the card's network issues."""
    digits = plain(value)
    doubled = (sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    issued = re.fullmatch(r"(?:4\d|5[1-5]|2[2-7]|35|6[05])\d{14}|62\d{14,17}|3[47]\d{13}", digits)
    return bool(issued) and sum(doubled) % 10 == 0


def _is_resident_id(value: str) -> bool:
    """The check digit of a Chinese resident identity number (ISO 7064 MOD 11-2)."""
    digits = [10 if digit in "Xx" else int(digit) for digit in value]
    return sum(digit << place for place, digit in enumerate(reversed(digits))) % 11 == 1


def _is_iban(value: str) -> bool:
    """The check digits of ISO 13616."""
    compact = plain(value)
    return int("".join(str(int(sign, 36)) for sign in compact[4:] + compact[:4])) % 97 == 1


def _token(pattern: str) -> re.Pattern[str]:
    # ASCII, because Chinese text puts no space before a value.
    return re.compile(rf"(?<![\w-])({pattern})(?![\w])", re.ASCII)


def _digits(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w#/-])(?<!\d\.)({pattern})(?!\w|[.-]\d)", re.ASCII)


_API_KEY = "|".join(
    (
        r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
        r"LTAI[A-Za-z0-9]{12,24}",  # Alibaba Cloud
        r"AKID[A-Za-z0-9]{32}",  # Tencent Cloud
        r"AIza[\w-]{35}",  # Google
        r"sk-(?=[\w-]{0,40}[A-Za-z0-9]{16})[\w-]{20,250}",  # OpenAI, Anthropic and others
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,250}",  # Stripe
        r"(?:gh[pousr]|hf|npm)_[A-Za-z0-9]{30,250}|github_pat_\w{22,250}|glpat-[\w-]{20,250}",
        r"xox[abeprs]-[A-Za-z0-9-]{10,250}",  # Slack
        r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
    )
)
_NAMED_SECRET = (
    r"(?=[_apst密口令])(?:pass(?:word|wd|phrase)|_pass|_pwd|secret|(?:secret|access|api|private)[ _-]?key"
    r"|(?<!page)(?<!page[ _])(?<!next)(?<!next_)token|密码|口令|密钥|令牌)"
    r"""(?: (?:for|of) [^\n:=]{1,40}?)?["'*`]{0,3}(?: ?[:=：]| is:?| ?[是为]：?)[\s"'*`“]{0,6}"""
    r"""([!#-&(-+\--:<-_a-~]{5,249}[\w!=#$%@/+])"""
)
_AT = re.compile("@")
_EIGHT_DIGITS = re.compile(r"[0-9](?:[ ().+-]{0,2}[0-9]){7}")
_RULES = (
    _Rule(
        "secret",
        "a private key",
        re.compile("-----BEGIN"),
        re.compile(
            r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[\w\s+/=\\:,.]|-(?!-)){16,}+"
            r"(?:-----END [A-Z ]{1,40}-----)?)",
            re.ASCII,
        ),
    ),
    _Rule("secret", "an API key", re.compile(_API_KEY), _token(_API_KEY), _is_filled_in),
    _Rule("secret", "a signed token", re.compile("eyJ"), _token(r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}+")),
    _Rule(
        "secret",
        "a bearer token",
        re.compile("Bearer "),
        re.compile(r"\bBearer ([\w.~+/=-]{16,}+)", re.ASCII),
        _is_password,
    ),
    _Rule(
        "secret",
        "a password in a URL",
        _AT,
        re.compile(r"://[^\s:/@]{0,64}+:(?!(?i:pass|password|pwd)@)([^\s/@]{3,128}+)@"),
        _is_filled_in,
    ),
    _Rule(
        "secret",
        "a password or key",
        re.compile("[PpSsKkTt](?i:ass|wd|ecret|ey|oken)|[密令]"),
        re.compile(_NAMED_SECRET, re.ASCII | re.IGNORECASE),
        _is_password,
    ),
    _Rule(
        "email",
        "an email address",
        _AT,
        # Not the user and host of `ssh deploy@db.internal` or `git@host.org:team/app`, nor `logo@2x.png`.
        re.compile(
            r"(?<![\w.%+/-])(?<!ssh )([\w.%+-]{1,64}+@(?!\dx\.)(?:[A-Za-z0-9-]{1,63}+\.){1,5}"
            r"(?!(?:internal|local|service)\b)[A-Za-z]{2,24}+)(?!:\S|\.?\w)",
            re.ASCII,
        ),
    ),
    _Rule(
        "national_id",
        "an identity number",
        _EIGHT_DIGITS,
        _digits(r"[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx]"),
        _is_resident_id,
    ),
    _Rule(
        "national_id",
        "a social security number",
        _EIGHT_DIGITS,
        _digits(r"(?!000|666)[0-8]\d\d-(?!00)\d\d-(?!0000)\d{4}"),
    ),
    _Rule(
        "iban",
        "a bank account",
        re.compile("[A-Z][A-Z][0-9][0-9]"),
        _token(r"[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?\d{1,3})?"),
        _is_iban,
    ),
    _Rule(
        "card",
        "a card number",
        _EIGHT_DIGITS,
        _digits(r"\d{4}(?:[ -]?\d{4}){3}(?:\d{3})?|\d{4}[ -]?\d{6}[ -]?\d{5}"),
        _is_card,
    ),
)
_ANY_CLUE = re.compile("|".join(dict.fromkeys(rule.clue.pattern for rule in _RULES)))
"""It spares the many short texts in a JSON document a search for each rule."""
_DIGIT_GROUPS = re.compile(
    r"(?=[\d+(])(?<![\w#/+-])(?<!\d[.:,])(?=(?:[ ().+-]{0,2}\d){8})"
    r"(?=((?:\(?\+)?\(?\d{1,15}+(?:(?:[ .-]|\)[ -]?| ?\()\d{1,12}+){0,6}))",
    re.ASCII,
)
"""Any run of digits that is long enough to be a phone number. Runs may overlap."""
_ENDS_A_NUMBER = re.compile(r"(?!\w|[.:/-]\d| ?(?:bytes|B\b|字节|元))", re.ASCII)
_REFERENCE = re.compile(
    r"(?i)(?:\b(?:order|invoice|tracking|ref|id|sku|isbn)(?: number| no)?|_id|[单编]号)[\W是为]{0,4}$"
)
_DATE_OR_DECIMAL = re.compile(r"\d\d[.-]\d\d[.-]\d{4}|[+(]?\d+\.\d+$|\d{1,3}(?:\.\d{1,3}){3}$")


def _group_lengths(written: str) -> tuple[int, ...]:
    return tuple(map(len, re.findall(r"\d+", written)))


@cache
def _regions_by_grouping() -> dict[tuple[int, ...], set[str]]:
    """The countries that group a number's digits in each way, when it is written without a leading 0."""
    regions = defaultdict(set)
    for region in PHONE_REGIONS:
        for kind in (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE):
            if example := phonenumbers.example_number_for_type(region, kind):
                _, *groups = _group_lengths(phonenumbers.format_number(example, phonenumbers.PhoneNumberFormat.RFC3966))
                if sum(groups) >= 10:
                    regions[tuple(groups)].add(region)
                    regions[1, *groups].add(region)  # After a trunk prefix, such as the 1 of North America.
    return dict(regions)


def _is_phone(written: str, loosely: bool) -> bool:
    """The more a number is written like a phone number, the less its numbering plan needs to confirm it."""
    groups, opening = _group_lengths(written), written.lstrip("(")
    if written.count("(") != written.count(")") or _DATE_OR_DECIMAL.match(written):
        return False
    if not (8 if opening[0] == "+" else 10) <= sum(groups) <= 16:
        return False
    regions: Iterable[str]
    if opening.startswith(("+", "00")):
        regions, length_is_enough = ("GB",), opening[0] == "+" and len(groups) > 1
    elif opening[0] == "0":
        regions, length_is_enough = PHONE_REGIONS if sum(groups) <= 12 and (loosely or groups[1:]) else (), loosely
    elif not groups[1:]:  # Only Chinese mobile numbers are commonly written so, and unlike any id or timestamp.
        regions, length_is_enough = ("CN",) if re.fullmatch(r"(?:86)?1[3-9]\d{9}", written) else (), False
    else:
        regions, length_is_enough = _regions_by_grouping().get(groups, ()), bool(re.search("[(.-]", written))
    for region in regions:
        with suppress(phonenumbers.NumberParseException):
            number = phonenumbers.parse(written, region)
            if (phonenumbers.is_possible_number if length_is_enough else phonenumbers.is_valid_number)(number):
                return True
    return False


def _phones(text: str, loosely: bool) -> Iterator[Sensitive]:
    end = 0
    for run in _DIGIT_GROUPS.finditer(text) if _EIGHT_DIGITS.search(text) else ():
        if (start := run.start()) < end:
            continue
        # The last groups may belong to the sentence, as in "415-555-0123 24 hours a day".
        for group in reversed(list(re.finditer(r"\d+", run[1]))):
            if _ENDS_A_NUMBER.match(text, start + group.end()) and _is_phone(run[1][: group.end()], loosely):
                end = start + group.end()
                if not _REFERENCE.search(text[max(start - 24, 0) : start]):
                    yield Sensitive("phone", start, end, "a phone number")
                break


def without_overlaps(found: Iterable[Sensitive]) -> Iterator[Sensitive]:
    """In order. Of two that overlap, the first to start wins, then the first listed."""
    end = 0
    for item in sorted(found, key=lambda item: item.start):
        if item.start >= end:
            end = item.end
            yield item


def find(text: str, *, loosely: bool = False) -> Iterator[Sensitive]:
    """What is sensitive in `text`, in order. `loosely` also takes numbers that only may be phone numbers."""
    if not _ANY_CLUE.search(text):
        return iter(())
    found = [
        Sensitive(rule.kind, *match.span(1), rule.name)
        for rule in _RULES
        if rule.clue.search(text)
        for match in rule.pattern.finditer(text)
        if rule.valid(match[1])
    ]
    return without_overlaps([*found, *_phones(text, loosely)])
