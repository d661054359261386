"""Secrets and personal data in text: finding them, and masking them.

Every pattern starts at a fixed prefix or a token's edge and has bounded repeats, so a search takes linear time.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

Kind = Literal["secret", "email", "phone", "card", "national_id", "iban"]


@dataclass(frozen=True)
class Sensitive:
    kind: Kind
    name: str
    """What it is, in words that do not give it away."""
    start: int
    end: int


@dataclass(frozen=True)
class _Rule:
    kind: Kind
    name: str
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
    r"(?:pass(?:word|wd|phrase)|_pass|_pwd|secret|(?:secret|access|api|private)[ _-]?key"
    r"|(?<!page)(?<!page[ _])(?<!next)(?<!next_)token|密码|口令|密钥|令牌)"
    r"""(?: (?:for|of) [^\n:=]{1,40}?)?["'*`]{0,3}(?: ?[:=：]| is:?| ?[是为]：?)[\s"'*`“]{0,6}"""
    r"""([!#-&(-+\--:<-_a-~]{5,249}[\w!=#$%@/+])"""
)
_RULES = (
    _Rule(
        "secret",
        "a private key",
        re.compile(
            r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[\w\s+/=\\:,.]|-(?!-)){16,}+"
            r"(?:-----END [A-Z ]{1,40}-----)?)",
            re.ASCII,
        ),
    ),
    _Rule("secret", "an API key", _token(_API_KEY), _is_filled_in),
    _Rule("secret", "a signed token", _token(r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}+")),
    _Rule("secret", "a bearer token", re.compile(r"\bBearer ([\w.~+/=-]{16,}+)", re.ASCII), _is_password),
    _Rule(
        "secret",
        "a password in a URL",
        re.compile(r"://[^\s:/@]{0,64}+:(?!(?i:pass|password|pwd)@)([^\s/@]{3,128}+)@"),
        _is_filled_in,
    ),
    _Rule("secret", "a password or key", re.compile(_NAMED_SECRET, re.ASCII | re.IGNORECASE), _is_password),
    _Rule(
        "email",
        "an email address",
        # Not the user and host of `ssh deploy@db.internal` or `git@host.org:team/app`, nor `logo@2x.png`.
        re.compile(
            r"(?<![\w.%+/-])(?<!ssh )([\w.%+-]{1,64}+@(?!\dx\.)(?:[A-Za-z0-9-]{1,63}+\.){1,5}"
            r"(?!(?:internal|local|service)\b)[A-Za-z]{2,24}+)(?!:\S|\.?\w)",
            re.ASCII,
        ),
    ),
    _Rule(
        "national_id", "an identity number", _digits(r"[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx]"), _is_resident_id
    ),
    _Rule("national_id", "a social security number", _digits(r"(?!000|666)[0-8]\d\d-(?!00)\d\d-(?!0000)\d{4}")),
    _Rule("iban", "a bank account", _token(r"[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?\d{1,3})?"), _is_iban),
    _Rule("card", "a card number", _digits(r"\d{4}(?:[ -]?\d{4}){3}(?:\d{3})?|\d{4}[ -]?\d{6}[ -]?\d{5}"), _is_card),
    _Rule(
        "phone",
        "a phone number",
        _digits(
            r"(?<![单编]号)(?<![单编]号[ :：是为])"  # Not an order's number.
            r"(?:\+?86[ -]?)?1[3-9]\d(?:[ -]\d{4}[ -]\d{4}|\d{8}(?! ?(?:bytes|B\b|字节|元)))"  # A Chinese mobile.
            r"|(?:\+?1[ .-]?)?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d[.-]\d{3}[.-])\d{4}"  # North American.
            r"|\+[1-9]\d{0,2}(?:[ -]\(?\d{1,4}\)?){1,4}[ -]\d{2,8}|\+[1-9]\d{10,13}"
        ),
        lambda value: len(plain(value)) >= 10,
    ),
)


def find(text: str) -> Iterator[Sensitive]:
    """What is sensitive in `text`, in order. Of two that overlap, the first to start wins, then the first rule."""
    found = [
        Sensitive(rule.kind, rule.name, *match.span(1))
        for rule in _RULES
        for match in rule.pattern.finditer(text)
        if rule.valid(match[1])
    ]
    end = 0
    for item in sorted(found, key=lambda item: item.start):
        if item.start >= end:
            end = item.end
            yield item


def mask(text: str) -> str:
    """`text` with each sensitive value replaced by its kind, as in `[email]`."""
    pieces, end = [], 0
    for item in find(text):
        pieces.append(f"{text[end : item.start]}[{item.kind}]")
        end = item.end
    return "".join(pieces) + text[end:]
