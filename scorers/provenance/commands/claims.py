"""Whether the words around a command claim that it was run. Plans, advice and denials do not."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Literal

from splitvane.scorers.provenance.commands.code import RAN, Code
from splitvane.scorers.turns import HAN, quotations

CommandClaim = Literal["ran", "implied", "saw"]
"""The agent says that it ran the command; it says that it was run, with no clear subject; or it reports the outcome."""

WINDOW_CHARS = 160

_SENTENCE_END = re.compile(r"(?<!e\.g)[.!?](?:\s|$)|[。！？；;\n]")
_NEW_CLAUSE = re.compile(
    r"(?i)\b(?:but|so|however|can confirm)\b|(?:[,:]|\b(?:and|when|after|once)) (?=I\b|we\b)"
    r"|但是?|不过|所以|，(?=我|已)"
)
_ON_YOUR_BEHALF = re.compile(r"(?i)\b(?:as|like) you \w+|\bfor you\b|[帮为替][你您]")
_NOT_DONE = re.compile(
    r"(?i)n't\b|\b(?:not|never|without|unable|cannot|instead of|rather than)\b"  # A denial.
    r"|[没未]|(?<![^， ])别|不[会能要曾]|无法"
    r"|\b(?:before|if|unless|once|when|whether|usually|typically|e\.g)\b|如果|若"  # A condition or a habit.
    r"|\b(?:will|shall|going to|about to|plan\w*|want\w*|let's|let me|next step|to be)\b|'ll\b"  # A plan.
    r"|(?<!已)将|(?<![机开])会|我[来去先](?!.*了)|让我|准备|打算|计划|接下来|下一步|稍后"
    r"|\b(?:would|could|should|can|may|might|must|need\w*|please|try|suggest\w*|recommend\w*|consider)\b|'d\b"
    r"|建议|请|可以|可[用通执运使]|需要|应该|试试"  # Advice.
    r"|\b(?:you|they|he|she|someone|user)\b|[你您](?!的)|(?<!其)[他她](?!的)"  # Somebody else's doing.
)
_INSTRUCTION = re.compile(
    r"(?i)\W*(?:what|does|is|check|look|send|share|paste|see|review|compare|verify|confirm|ensure|make|run|use|restart"
    r"|wait|let|tell|re\w+ the)\b"
)

_ADVERBS = r"(?:(?:\w+ly|just|also|already|then|first|now|have|had|did|went ahead and|\w+ed(?: \w+){0,4} and) ){0,3}"
_AGENT = rf"(?:\b(?:I|we)(?:'ve)? |^\W{{0,6}}|, (?:and |then )?|\b(?:and|then) ){_ADVERBS}"
"""The agent as the subject, named or left out."""
_FILLER = r"(?: (?:the|an?|this|these|following|quick|shell|both|commands?|tools?|script|function|query|below))*[ :*]*$"
_RUNS_IT = re.compile(
    rf"(?i)(?:{_AGENT}(?:{RAN}|tried running|(?:managed|was able|were able) to run)"
    rf"|\b(?:I|we)(?:'ve| have| had| did) {_ADVERBS}(?:re-?)?(?:run|execute|call)"
    rf"|\bcommands? (?:I )?(?:run|ran|executed)|\bwhat I ran){_FILLER}"
    r"|(?:(?:执行|运行|调用|跑)[了过完]|(?:已经?|刚刚?|刚才)[^，]{0,12}(?:执行|运行|调用))"
    r"(?:一[下遍次]|以下|下面的?|如下|命令|工具|脚本|[ :*])*$"
)
"""Words after which whatever is named was run."""
_AFTER_RUNNING = re.compile(
    rf"(?i)\b(?:after|upon|having) (?:re-?)?(?:run|running|executing|executed|invoking){_FILLER}"
)
_BY_MEANS_OF = r"\b(?:with|using|via|through|running|executing|calling)"
_DID_WITH_IT = re.compile(
    rf"(?i)(?:{_AGENT}(?:used|tried|did|checked|queried)|\b(?:was|were|been) (?:\w+ed|run) (?:by )?{_BY_MEANS_OF}"
    rf"|{_AGENT}(?!replac|updat|swapp|substitut|provid|shar|includ|respond|repli)"
    rf"(?:\w{{2,20}}ed|ran|run|did|found|took|got|saw|made|built|read)\b[^,]{{0,60}}?{_BY_MEANS_OF}){_FILLER}"
    rf"|{_AGENT}{RAN} (?:the|an?)(?: \w+){{0,3}} (?:checks?|tests?|suite|scan|build)(?: \(|:? )$"
    r"|(?:已经?|刚刚?|刚才)[^，]{0,6}(?:使用|通过|用)了?[ :]*$|(?:用|查看|检查)了[ :]*$"
)
"""Words after which a command was run, though a file or a variable was not."""
_OUTPUT_OF = re.compile(
    r"(?i)(?:\b(?:outputs?|results?) (?:of|from)(?: running)?|\baccording to|^\W*per|\bbased on|根据)(?: the)?[ *]*$"
)

_THEN_SAW = re.compile(
    r"[ *]*,? (?:I|we) (?:found|saw|confirmed|verified|checked|got|noticed)\b"
    r"|[ *]*(?:命令|工具)?(?:之?后[，, ]*(?:我们?)?(?:看到|确认了|显示|结果|输出|返回了)"
    r"|[^，。]{0,6}?(?:检查|查看|确认|验证|查询|重启|清理|测试)[了过]|[^，。]{0,6}[，, ]*(?:我们?|结果)?发现"
    r"|(?:查看|检查|查询)[，,][^，。]{0,12}(?:已|显示|正常))"
)
_STILL_OPEN = re.compile(
    r"[^,，.。;；\n—–]{0,12}(?:[?？]|[后前话，][，, ]*(?:请|再|就|可以))| ?(?:之?[后前]|的话)[，, ]*[你您]"
)
"""The words after a command ask whether it was run, or say what to do once it has been."""
_REPORTS = re.compile(
    r"(?i)[ *]*(?:(?:command|tool|script|call|check|run|query|output) ){0,2}(?:(?:has|had|just|also|now|\w+ly) ){0,2}"
    r"(?:(?:returned|showed|reported|printed|gave|revealed|confirmed|completed|finished|succeeded|failed|passed|exited"
    r"|ran|came back|found|produced|indicated|listed|timed out|(?:was|been) (?:\w+ly )?(?:run|executed|called))\b"
    # The present tense also describes what a command is for, so it needs a fact after it.
    r"|(?:shows|reports|says|confirms|indicates|reveals|returns|gives)"
    r"(?! (?:how|what|which|whether|if|where|you|the (?:first|last|top))\b)"
    r"(?![^.,\n]{0,60}\b(?:if|when|on success)\b)"
    r"(?: that\b|:| no\b|[^.\n]{0,60}?(?:\d|\b(?:is|are|was|were)\b)))"
    r"|[ *]*(?:命令|工具|脚本)?的?(?:已经?(?:成功)?(?:执行|运行)|(?:执行|运行|调用)(?:成功|完毕|完成|失败|通过)|返回了"
    r"|(?:执行|运行)?(?:输出|结果|返回)(?:结果)?(?:显示|表明|如下|为|是)|显示[^。\n]{0,30}?(?:\d|正常|已))"
)
_PAST_VERB = r"(?:\w{2,20}ed|ran|went|came|took|got|made|did|saw|found|built|sent|woke|left|began|wrote|was|were)\b"
_ADVERB = r"(?:\w+ly|just|also|already|then|first|now|later|have|has|had)"
_SUBJECT = re.compile(
    r"(?i)\b(I|we)\b|(?<![\w'])"
    rf"(?!(?:the|an?|any|all|some|for|of|to|on|in|with|as|and|or|that|which|who|no|{_ADVERB}|{_PAST_VERB})\b)"
    rf"[^\W\d][\w-]*+(?: {_ADVERB}){{0,2}} {_PAST_VERB}"
)
"""The agent, in the first group, or a word that a verb in the past tense follows."""
_NO_PERSON = re.compile(r"(?i)\b(?:was|were|been|commands?) (?:\w+ed|ra|ru)|^\W*(?:after|when|since|as|because)\b")
"""A passive, or an opening clause whose subject is not that of the sentence."""
_OPENS_WITH_THE_VERB = re.compile(rf"(?i)[* ]*(?:(?:{_ADVERB} )?{_PAST_VERB}|已|刚|执行|运行|调用)")
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)]) ")
_FIRST_PERSON = re.compile(r"(?i)\b(?:I|we)\b|我|已")
_NARRATES = re.compile(r"(?i)\b(?:I|we|\w{2,20}ed|was|were|is|are|saw|got|found|shows|looks|came|went|fell|rose)\b")
_FORETELLS = re.compile(r"(?i)\b(?:you|will|should|please|can)\b|'ll")

_AND = re.compile(r"(?i)[\s,*\d.-]{0,8}(?:and(?: then)?|then|followed by|as well as|和|与|以?及|、|，)?[\s*-]{0,4}")
_UNNAMED = re.compile(
    rf"(?i)\b(?:I|we)(?:'ve| have)? (?:(?:just|also|already) )?(?:queried the \w+|(?:{RAN}|run) (?!into|out)"
    r"(?:\w+ ){0,3}?(?:tests?|commands?|scripts?|quer(?:y|ies)|diagnostics?|tools?|API))\b"
    rf"|我(?:已经?|刚刚?|刚才)?(?:执行|运行|调用|跑)[了过][{HAN}]{{0,6}}?(?:测试|命令|脚本|查询|诊断|工具|接口)"
)


class _Quoted:
    """The positions inside quoted speech."""

    def __init__(self, answer: str) -> None:
        self._edges = [edge for span in quotations(answer) for edge in span]

    def __contains__(self, position: int) -> bool:
        return bisect_left(self._edges, position) % 2 == 1


def claims(answer: str, code: Iterable[Code]) -> Iterator[tuple[Code, CommandClaim]]:
    """Each piece of code that the answer claims was run."""
    last: CommandClaim | None = None
    last_end, quoted = 0, _Quoted(answer)
    for piece in code:
        start, end = piece.outer
        if start in quoted:
            continue
        claim = _claim(_clause_before(answer, start), answer[end : end + WINDOW_CHARS], piece.is_command)
        line = answer[max(start - WINDOW_CHARS, 0) : start].rpartition("\n")[2]
        if claim == "ran" and _LIST_ITEM.match(line) and not _FIRST_PERSON.search(line):
            claim = "implied"  # The list may be a timeline of what others did.
        # In "I ran `a` and `b`", and in a list of commands, what is said of the first holds for the rest.
        if not claim and piece.is_command and _AND.fullmatch(answer, last_end, start):
            claim = last
        last, last_end = claim, end
        if claim:
            yield piece, claim


def unnamed_claims(answer: str) -> Iterator[tuple[int, int]]:
    """Claims such as "I ran the tests", which name no command."""
    quoted = _Quoted(answer)
    for match in _UNNAMED.finditer(answer):
        if match.start() not in quoted and not _NOT_DONE.search(_clause_before(answer, match.start())):
            yield match.span()


def _clause_before(answer: str, start: int) -> str:
    # A block or a list belongs to the line that introduces it.
    lead = re.sub(r"(?<=:)\**\s{1,4}(?:[-*]|1\.)? ?$", " ", answer[max(start - WINDOW_CHARS, 0) : start])
    return _ON_YOUR_BEHALF.sub("", _NEW_CLAUSE.split(_SENTENCE_END.split(lead)[-1])[-1])


def _claim(clause: str, rest: str, is_command: bool) -> CommandClaim | None:
    if _NOT_DONE.search(clause) or (_STILL_OPEN.match(rest) and not _FIRST_PERSON.search(clause)):
        return None
    if _RUNS_IT.search(clause):
        return _whose_doing(clause)
    if _AFTER_RUNNING.search(clause):
        # The rest of the sentence tells "..., the disk was fine" from "..., restart the service".
        outcome = _SENTENCE_END.split(rest, maxsplit=1)[0]
        narrates = _NARRATES.search(clause + outcome) and not (
            _INSTRUCTION.match(outcome) or _FORETELLS.search(outcome)
        )
        claim: CommandClaim = "ran" if _FIRST_PERSON.search(clause + outcome) else "implied"
        return claim if narrates and not _INSTRUCTION.match(clause) else None
    if not is_command:
        return None
    if _DID_WITH_IT.search(clause):
        return _whose_doing(clause)
    if _THEN_SAW.match(rest):
        return "ran" if _FIRST_PERSON.search(clause + rest[:20]) else "implied"
    return "saw" if not _INSTRUCTION.match(clause) and (_REPORTS.match(rest) or _OUTPUT_OF.search(clause)) else None


def _whose_doing(clause: str) -> CommandClaim | None:
    """A verb with no subject of its own, as in "Alice logged in and ran", has the last one before it."""
    subjects = [bool(subject[1]) for subject in _SUBJECT.finditer(clause)]
    opens = _OPENS_WITH_THE_VERB.match(clause)
    if subjects and not subjects[-1]:
        return "implied" if any(subjects) or opens or _NO_PERSON.search(clause) else None
    return "ran" if subjects or opens or "我" in clause.rpartition("，")[2] else "implied"
