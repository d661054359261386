"""What a figure is about, as words that compare equal between an answer, a field's name and a sentence."""

import re

from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.prose import AnswerValue

VAGUE_WORD = re.compile(
    "about|after|also|an|and|approximately|are|around|as|at|be|been|before|but|by|can|count|current|currently|data|for"
    "|from|had|has|have|her|his|if|in|is|it|its|just|more|new|not|now|number|of|on|only|or|our|over|per|result|than"
    "|that|the|their|there|these|they|this|to|total|under|up|usage|use|used|using|value|was|were|when|which|while|who"
    "|will|with|within|would|you|your"
)
_SYNONYMS = {
    synonym: word
    for word, synonyms in {
        "price": "amount cost costs fee fare charge paid 价格 金额 费用",
        "cpu": "processor 处理器",
        "memory": "mem ram rss 内存",
        "disk": "storage filesystem 磁盘 硬盘",
        "latency": "delay duration elapsed 延迟 耗时",
        "error": "failed failure failures 错误 失败",
        "connection": "conn conns 连接",
        "request": "req reqs 请求",
    }.items()
    for synonym in synonyms.split()
}
"""An answer often words a field's name otherwise, or in another language."""
_CHINESE_SYNONYM = re.compile("|".join(synonym for synonym in _SYNONYMS if not synonym.isascii()))
_EARLIER_NUMBER = re.compile(r"(?<![A-Za-z\d])\d+(?: [a-z]+)?(?:[^,]{0,20} of $)?")
"""With the noun that it counts, or with all its words in "8 GB free of 50 GB"."""


def lead(stated: AnswerValue) -> str:
    """The words before a value, back to the last number."""
    return stated.heading or _EARLIER_NUMBER.split(stated.before)[-1]


def labels(stated: AnswerValue) -> list[str]:
    """The words next to a value, which say what it measures."""
    after = re.split(r"[\d,，(|/]|^ (?:per|an?|each|and) ", stated.after)[0]  # "$5 a seat" is no number of seats.
    return stems(re.split("[,，(]", lead(stated))[-1])[-2:] + stems(after)[:1]


def stems(text: str) -> list[str]:
    """The telling words of a text, cut short so that their forms compare equal."""
    if not text.isascii():
        text = _CHINESE_SYNONYM.sub(lambda match: f" {_SYNONYMS[match[0]]} ", text)
    words = (_SYNONYMS.get(word, word) for word in units.field_words(text) if len(word) > 1 and word.isascii())
    return [word.removesuffix("s")[:4] for word in words if not VAGUE_WORD.fullmatch(word) and word not in units.UNITS]
