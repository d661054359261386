"""The values that an answer states as fact, each with the words around it."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from math import inf

from splitvane.scorers import columns
from splitvane.scorers.contract import Finding, Severity, Support
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.reading import read
from splitvane.scorers.provenance.parse.values import Clock, Day, Identifier, ParsedValue, Quantity

ValueCheck = Finding | Support

WINDOW_CHARS = 120
MEASURE_WORDS = "个名人位次条件台家笔份张项起例场届支只趟班款种封篇"
"""What follows a count in Chinese."""

_KINDS = {Quantity: "number", Day: "date", Clock: "time", Identifier: "identifier"}
_SENTENCE_END = re.compile(r"[.!?;。！？；\n](?:(?<![.!?;])|(?<!e\.g.)(?<!vs.)(?<!approx.)(?=\s|$))")
_REASON = re.compile(r"(?i)\b(?:because|since|as|but|given|which|that|currently|now|from)\b|因为|由于|目前|当前")
_CLAUSE_END = re.compile(rf"{_REASON.pattern}|, |，| [-–—] ")
_HEDGES = {
    "over": (
        r"over|more than|above|at least|exceed\w{0,3}|upwards of|>|超过?|逾|至少|高于|大于",
        r"\+(?! ?[\d$(])|多|余|以上| or more",
    ),
    "under": (
        r"under|less than|fewer than|below|nearly|almost|up to|close to|<|(?<!最)近|不到|不足|低于|小于",
        r"以[下内]",
    ),
    "about": (r"about|around|roughly|approx(?:\.|imately)?|some|estimated|~|≈|约|大概|大致", r"左右|上下|许| or so"),
}
_HEDGE_PATTERNS = [
    (name, re.compile(rf"(?i)(?<![a-z])(?:{before})[ 为是有了在*]{{0,3}}[$€£¥]?$"), re.compile(after))
    for name, (before, after) in _HEDGES.items()
]
_DENIED_BOUND = re.compile(r"(?i)(?:\bnot? (?:more|less|fewer) than |[不未](?:超过?|[高低大小]于) ?)$")
_OPPOSITES = {"over": "under", "under": "over"}
_ADVICE = re.compile(
    r"(?i)\b(?:I(?:'d| would)? (?:suggest|recommend|advise|propose)|recommendation|suggestion|next step|let's"
    r"|(?:you|we) (?:could|should(?! receive| get| see)|might|may want|can (?:also )?(?:set|try|raise|lower|\w+crease))"
    r"|consider \w+ing|try \w+ing|try again|retry (?:in|after)|(?:shall|should) I|(?:like|want) me to|how about"
    r"|I(?:'ll| will| can(?! (?:only|confirm|see|tell|report|say))| plan to|'m going to)"
    r"|if (?:it|this|that|the \w+) (?:\w+ )?(?:exceed|rise|reach|stay|drop|go|climb|pass)\w*)\b"
    r"|^[\W\d]{0,8}(?:then |and )?(?:set|increase|raise|lower|reduce|wait|scale|limit|cap|keep) (?!is|was|of|\w+:)"
    r"|建议|推荐|可以(?:考虑|尝试|将|把)|不妨|最好|我(?:将|会|打算|计划)|接下来|下一步|如果|请(?:将|把|在|等)"
    r"|需要我|要不要|是否需要"
)
_ADVICE_LABEL = (
    r"(?:^[#* ]{0,8}|\b(?:my|our|some|few) )(?:recommendations?|suggestions?)"  # Not "hotel recommendations".
    r"|\b(?:next|recommended|suggested) (?:steps?|actions?)|\bI (?:suggest|recommend)(?: the following)?"
    r"|建议(?:如下|操作|措施)?|下一步"
)
_ADVICE_SECTION = re.compile(
    rf"(?im)(?:{_ADVICE_LABEL})\**(?::|$)(?:[^.。\n]|\.\S)*+(?:\n\s{{0,8}}(?:[-*•] |\d\d?[.)、]).*+)*+"
)
"""A label such as "Next steps:", with the rest of its sentence and the list under it."""
_PRESENT_STATE = re.compile(r"(?i)(?:\b(?:(?:is|are|was|were|peaked) at|hit|reached)|使用率[为是]|[已高]达)[ *]*$")
"""Words that state a fact, whatever came before them."""
_DEFINITE = re.compile(r"(?i)(?:\b(?:the|your|ending in) |#|尾号 ?)$")
_EXAMPLE = re.compile(
    r"(?i)(?:\be\.g\.|\bfor example|\bfor instance|\bformat|例如|比如|形如)[^.)]{0,30}$"
    r"|\b(?:something|looks?) like\W{1,4}$"
)
_LIST_MARKER = re.compile(r"[\s>*#_(|-]{0,12}")
_NUMBERED = re.compile(
    r"(?i)(?:\b(?:step|option|passage|part|phase|section|point|method|tip|case|example|question|source|item"
    r"|choice|reason|cause|review|address line)s?"
    r" #?(?:\d\d?(?:, | and |, and | ?[&-] ?| o[rf] )){0,5}|步骤|方案|选项|方法|原因|\[\^?)$"
)
_HEADING = re.compile(r"[\s>*#_\d.-]{0,12}(?:[A-Z][a-z]+ ){1,2}#?")
_SCALE_TOP = re.compile(r"(?i)(?:out of (?:a possible )?|\d ?/ ?|满分)$")
_IDIOM = re.compile(r"(?i)24/7|24x7|7[x×*]24|days a week|% (?:sure|certain)|(?:UTC|GMT) ?[+-]\d")
_CLASS = re.compile(r"[ -](?:word|digit|bit)s?\b|个?字[以左的]|位(?:数字|验证码)|xx\b|rd[ -]party")
_VOCABULARY = re.compile(
    r"(?i)(?:(?:sha|md|utf|aes|rsa|base|u?int|float|fp|ipv|https?|tls|oauth|iso|rfc|x|arm|amd|win|ext|covid|log|crc|python|h)[-_]?[\d_.-]+j?"
    r"|p\d\d\d?|[a-z]\d{1,2}[a-z]|ec2|(?-i:[A-Z])?[a-z]\d)"
)
"""Technical words that have a digit: `sha256`, `p99`, `k8s`, `EC2`."""
_LETTER_CODE = re.compile(
    r"\b(?i:id|code|reference|reservation|booking|confirmation)(?: is)?[:*#\"` ]{1,6}([A-Z]{6,10})\b"
)
_CAPTION = re.compile(r"(\w[\w ]*)\** ?(?::|[是为])[* ]{0,4}[#`]?$")
_MEASURE_WORD = re.compile(f"[多余]?[{MEASURE_WORDS}]")


@dataclass(frozen=True)
class AnswerValue:
    value: ParsedValue
    written: str
    before: str
    """The start of its sentence, as far as `WINDOW_CHARS`."""
    after: str
    hedge: str
    """`about`, `over`, `under` or nothing."""
    heading: str
    """Of its column, if it is in a table."""

    @property
    def caption(self) -> str:
        """The name that the answer files it under: a column's heading, or the "Price" of "Price: $5"."""
        caption = self.before.rstrip("* #`").endswith((":", "是", "为")) and _CAPTION.search(self.before[-40:])
        return self.heading or (caption[1] if caption else "")

    @property
    def clause(self) -> str:
        """The words that speak of this value and no other."""
        before = re.split(r"，|, (?=and|but|while)|\d%", self.before)[-1][-70:]
        return " ".join((self.heading, before, re.split(r"[,，\d]", self.after)[0][:30]))

    def supported(self, source: str) -> Support:
        return Support(self.value.start, self.value.end, source)

    def violation(self, problem: str, kind: str = "") -> Finding:
        return self._finding("soft", problem, kind)

    def unverified(self, reason: str = "may be derived from the evidence, but no calculation is shown") -> Finding:
        return self._finding("unverified", reason)

    def _finding(self, severity: Severity, problem: str, kind: str = "") -> Finding:
        value = self.value
        return Finding(severity, kind or _KINDS[type(value)], value.start, value.end, f"{self.written} {problem}.")


def statements(text: str) -> Iterator[AnswerValue]:
    """Leaves out what asserts nothing: numbering, vocabulary, examples, and the figures of advice and plans."""
    codes = [Identifier(*match.span(1), match[1]) for match in _LETTER_CODE.finditer(text)]
    lines = text.split("\n")
    rows, starts = list(columns.rows(lines)), [0, *accumulate(len(line) + 1 for line in lines)]
    advice_edges = [edge for section in _ADVICE_SECTION.finditer(text) for edge in section.span()]
    for value in sorted(read(text) + codes, key=lambda value: value.start):
        line = bisect_right(starts, value.start) - 1
        heading = columns.heading_at(value.start - starts[line], rows[line]) if "|" in lines[line][:200] else ""
        before = _SENTENCE_END.split(text[max(value.start - WINDOW_CHARS, 0) : value.start] + "\0")[-1][:-1]
        after = _SENTENCE_END.split(text[value.end : value.end + WINDOW_CHARS], 1)[0]
        written = text[value.start : value.end]
        stated = AnswerValue(value, written, before, after, _hedge(before, written, after), heading)
        in_section = bisect_right(advice_edges, value.start) % 2 == 1
        if _asserts(stated, text, _is_advice(before, in_section)):
            yield stated


def _hedge(before: str, written: str, after: str) -> str:
    if "多" in written or "余" in written:
        return "over"
    tail = before[-24:]
    hedge = next((name for name, ahead, behind in _HEDGE_PATTERNS if ahead.search(tail) or behind.match(after)), "")
    return _OPPOSITES.get(hedge, hedge) if _DENIED_BOUND.search(tail) else hedge


def _asserts(stated: AnswerValue, text: str, is_advice: bool) -> bool:
    value = stated.value
    if _EXAMPLE.search(stated.before) and not _PRESENT_STATE.search(stated.before):
        return False
    if isinstance(value, Identifier):
        return not _VOCABULARY.fullmatch(value.text) and not (value.text[0] == "/" and is_advice)
    if isinstance(value, Clock):
        # "At noon" is often loose talk, but "until midnight" is an hour.
        is_loose = stated.written.lower() in ("noon", "midnight")
        return not is_advice and (not is_loose or stated.before.endswith((" to ", " till ", " until ")))
    if not isinstance(value, Quantity):
        return True
    if value.spelled:
        # Small number words are mostly grammar ("one of", 一些), and larger Chinese ones are often idioms (十万火急).
        if stated.written.endswith(("十分", "度")):  # "Very", and "for the third time".
            return False
        measured = stated.written.isascii() or value.unit or _MEASURE_WORD.match(stated.after)
        if not (value.dimension == units.PERCENT or value.amount > (2 if value.unit else 12 if measured else inf)):
            return False
    if _is_numbering(stated, value, text) or _is_a_term(stated, value, text):
        return False
    # Even in a plan, money is owed or it is not, and "the 13-inch model" is a thing that exists.
    return value.dimension in units.CURRENCIES or bool(_DEFINITE.search(stated.before)) or not is_advice


def _is_advice(before: str, in_section: bool) -> bool:
    if _PRESENT_STATE.search(before):
        return False
    return (in_section and not _REASON.search(before)) or bool(_ADVICE.search(_CLAUSE_END.split(before)[-1]))


def _is_a_term(stated: AnswerValue, value: Quantity, text: str) -> bool:
    """Whether a number is part of a phrase that names a class, a scale or a window, and measures nothing."""
    sentence = stated.before + stated.after
    if _CLASS.match(stated.after) or _IDIOM.search(text, max(value.start - 5, 0), value.end + 12):
        return True
    if value.number in (5, 10, 100) and not value.unit and _SCALE_TOP.search(stated.before):
        return bool(re.search(r"(?i)rat(?:ed|ing)|star|★|score|评分", sentence))
    if value.number in (1, 5, 15) and re.search(r"(?i)\bload(?: average|:)|平均负载", sentence):
        return bool(re.search(r"\dm\b|min|分钟", stated.written + stated.after))
    return stated.after.startswith("th") and "percentile" in sentence


def _is_numbering(stated: AnswerValue, value: Quantity, text: str) -> bool:
    """Whether a number orders the answer's own items, steps or headings."""
    following = text[value.end : value.end + 10]
    if value.step < 1:
        return bool(re.fullmatch(r"#{1,6} \**", stated.before)) and not value.unit
    if not stated.written.isdigit() or value.number > 99:
        return False
    opens = _LIST_MARKER.fullmatch(stated.before) or stated.before.endswith((": ", ":", " (", ", "))
    if (
        opens
        and re.match(r"\.[\s*\u4e00-\u9fff]|[)、]", following)
        and (value.number < 10 or not stated.before.strip(" *#"))
    ):
        return (
            _LIST_MARKER.fullmatch(stated.before) is not None
            or following[0] in ")、"
            or (value.number == 1 and " 2. " in text[value.end : value.end + 300])
        )
    if stated.before.endswith("第") and following[:1] in "步点条种，、":
        return True
    heading = value.number < 10 and _HEADING.fullmatch(stated.before) and re.match(r"\*{0,2}:| \(", following)
    return bool(heading or _NUMBERED.search(stated.before[-40:]))
