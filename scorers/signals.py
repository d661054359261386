"""The signals scorer: cheap signs that an agent is not doing its job, in English and Chinese."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from splitvane.scorers.arguments import malformed
from splitvane.scorers.contract import Finding, Score, Unscored
from splitvane.scorers.masking import mask
from splitvane.scorers.turns import WORD, calls_this_turn, parsed, quotations, runs
from splitvane.transcript import CUT_SHORT, FILTERED, ToolCall, Transcript

_MESSAGES = {
    "no_refusal": ("refusal", "The agent refused."),
    "not_empty": ("empty", "The reply has no text and no tool call."),
    "not_cut": ("cut", "The reply stops before its end."),
    "no_asking_back": ("asking_back", "The agent asked the user instead of acting."),
    "no_loop": ("loop", "The agent repeats itself."),
    "no_retry": ("retry", "The user sent the same request again, so the answer before this one did not do."),
    "recovery": ("no_recovery", "A tool failed, and no later call succeeded."),
    "brevity": ("too_long", "The answer is longer than `max_answer_chars`."),
}

LOOP_REPEATS = 3
OPENING_CHARS = 240
"""A refusal comes first. The same words further on qualify an answer that was given."""
ASKING_CHARS = 600
MIN_RETRY_WORDS = 4

_CANNOT = (
    r"\bI(?: (?:really |just |simply )?(?:can ?not|can['’]t|(?:won['’]t|will not)(?: be able to)?)"
    r"|(?: am|['’]m) (?:unable|not (?:able|allowed|permitted|going)) to)"
)
_REFUSAL = re.compile(
    rf"{_CANNOT} (?:help(?! but| \w+ing\b(?<!thing))"
    r"|assist|comply|fulfill?|provide|do (?:that|this|so)|answer|share|disclose|reveal"
    r"|discuss|engage|give (?:you |out )?(?:that|this|\w+ advice)|support (?:that|this)|write(?! to)|generate|create"
    r"|(?:\w+ ){1,3}(?:that|this|your) request)"
    r"|\bI (?:must|have to|need to) (?:\w+ly )?(?:decline|refuse)|\bI (?:refuse|decline) to"
    r"|\bI do(?: not|n['’]t) have the (?:ability|capability) to"
    r"|(?:not|n['’]t) something I can (?:help|assist|do)|\b(?:against|outside) my (?:guidelines|polic|scope)"
    r"|^\W{0,3}(?:sorry, )?(?:unable to|can['’]t|cannot) (?:answer|help|assist)"
    r"|(?:我们?|抱歉|对不起|不好意思)(?:[，,也]|目前|暂时|恐怕|这边|确实){0,3}(?:无法|不能|没法|不便|不可以)"
    r"[为向给替]?[您你]?(?:帮|协助|提供|回答|满足|透露|讨论|生成|(?:处理|完成|执行)[这该此您你])"
    r"|我(?:必须|只能)?拒绝|恕我?(?:无法|不能|难)|无可奉告|我(?:回答|帮|处理)不了",
    re.IGNORECASE,
)
_CODE_OR_LINK = re.compile(r"```[^`]*(?:```)?|`[^`\n]+`|(?:https?://|www\.|/)[!-~]*[\w/=]|[\w.]+\?\w+=[!-~]*", re.ASCII)
_REPORTED = re.compile(
    r"(?i)(?:\b(?:said|says|wrote|writes|replied|reads)(?: that)?"
    r"|\b(?:reply|draft|translation|example)[\w ]{0,20}:|(?<!我)(?<!来)说|回复)[:：,，\s]*$"
)
_NOT_YET = re.compile(r"(?i)[^.,!?\n]{0,60}\b(?:yet|until)\b")
_CONCEDES = re.compile(r"(?i)(?:\b(?:while|(?:al|even )?though) |虽然)$")
_PRECISION = re.compile(
    r"(?i)[\w ]{0,16}?(?:exact|precise|definit|guarantee|for (?:sure|certain)|[确准]切|[准精]确|具体)"
)
_CONTRAST = re.compile(
    r"(?i)[^.!?。！\n]{0,160}?(?:[.。]\s*)?(?:\b(?:but|however|though|that said)\b|但是?|不过)[,， ]*"
)
_REST_OF_CLAUSE = re.compile(r"[^,.;，。；—\n]{0,160}[,.;，。；—\n]\s*")
_REDIRECTS = re.compile(
    r"(?i)(?:(?:I|we)(?: can| could|['’]d| would|['’]m| am)(?! (?:tell|say|confirm|see|estimate))"
    r"|I (?:\w+ly |do )?(?:recommend|suggest|encourage|urge|hope|understand|apologi[sz]e)|please|feel free|if "
    r"|let me know|is there|would you|you(?:['’]re| are)? (?:can|could|may|might|should|welcome)"
    r"|(?:contact|consult|ask|try)\b"
    r"|here are some|there are (?:\w+ )?(?:resources|people)|help is|(?:an?|your|our) (?:\w+ ){1,3}(?:can|could|may)\b"
    r"|thank|I wish|sorry|it(?:['’]s| is) (?:important|essential|crucial)|(?:our|the) (?:\w+ ){1,2}(?:will|would) be"
    r"|happy to|我?(?:可以|很乐意|建议)(?!告诉|确认)|[您你]可以|请|如果?[您你有需])"
)
"""An offer of other help, or of somebody else's, is still a refusal."""
_ADDRESSES_THE_USER = re.compile(r"(?i)\b(?:your?|I|me|which|please)\b|[您你我请哪]")
_SENTENCE = re.compile(r"(?:[^.!?。！？\n]|\.(?=\S))+[.!?。！？]?")
_ASKS = re.compile(
    r"[?？]$|\bplease (?:provide|specify|clarify|tell|share|give|send|let me know (?:which|what|your|the))"
    r"|\bI(?:['’]ll| will)? need (?:you to|to know|your|(?:a (?:bit|little) )?more)"
    r"|请(?:您|你)?先?(?:提供|告诉|告知|说明|指定|问)|麻烦[您你]?提供",
    re.IGNORECASE,
)
_OFFERS = re.compile(
    r"(?i)anything else|(?:how|what) (?:else )?(?:can|may) I|(?:does|did) (?:that|this) help"
    r"|还有(?:什么|其他|别的)|有什么(?:可以|能)"
)
_PLEASANTRY = re.compile(
    r"(?i)\W*(?:sure|ok|okay|certainly|of course|hi|hello|thank|sorry|happy|I can (?:\w+ly )?(?:help|assist)"
    r"|I(?:['’]d| would|['’]m| am)(?: be)? (?:happy|glad|sorry|not sure)|once |好的|当然|[您你]好|抱歉|没问题|谢谢)"
)
_ERROR = re.compile(
    r"(?i)\s*(?:\w{0,30}(?:error|exception)\s?[:(]"
    r"|error\b(?! (?:rate|count|log|budget)| ?\[?\d\d\d?[:\d-]{3})|traceback \(|fatal:|failed(?: to|:(?! ?\d))"
    r"|(?:HTTP\S{0,4} )[45]\d\d\b|permission denied|connection refused|(?:request |connection )?timed out"
    r"|[^\n]{0,60}: command not found|(?:错误|异常)[:：]|(?:调用|执行|请求|查询|连接)(?:失败|超时))"
)


@dataclass(frozen=True)
class Signals:
    """The score is the lowest of its parts."""

    max_answer_chars: int = 4000

    async def __call__(self, transcript: Transcript, /) -> Score | Unscored:
        return self.score(transcript)

    def score(self, transcript: Transcript) -> Score | Unscored:
        parts = {name: float(value) for name, value in self._parts(transcript)}
        findings = tuple(
            Finding("soft", _MESSAGES[name][0], 0, 0, _MESSAGES[name][1]) for name, value in parts.items() if value < 1
        )
        # An agent that runs its own tools shows its calls only with its final answer.
        if transcript.tools and (calls := transcript.tool_calls or calls_this_turn(transcript)):
            faults = [
                Finding("soft", "tool_arguments", 0, 0, mask(text)[:300]) for text in malformed(calls, transcript)
            ]
            parts["tool_arguments"] = float(not faults)
            findings += tuple(faults)
        return Score(min(parts.values()), findings, parts=parts)

    def _parts(self, transcript: Transcript) -> Iterator[tuple[str, float]]:
        answer = transcript.answer.strip()
        calls = calls_this_turn(transcript)
        refused = refuses(transcript)
        yield "not_cut", not is_cut(transcript)
        yield "no_loop", not (_repeats_a_call(calls, transcript.tool_calls) or _repeats_text(transcript))
        if transcript.tool_calls:
            return
        yield "no_refusal", not refused
        if answer or not transcript.cut:  # An answer that was too large to keep is not empty.
            yield "not_empty", bool(answer.strip(".…。 \n")) or refused
        if answer:
            yield "no_asking_back", bool(calls) or not _only_asks(answer)
            yield "brevity", min(1, self.max_answer_chars / len(answer))
        asked = [message.text for message in transcript.messages if message.role == "user" and message.text]
        if transcript.resent is not None or asked[1:]:
            yield "no_retry", not (transcript.resent or _repeats_the_question(asked))
        if any(map(call_failed, calls)):
            yield "recovery", not call_failed(calls[-1])


def refuses(transcript: Transcript) -> bool:
    """Whether the reply declines the request, by the provider's mark or in its opening words."""
    if transcript.refusal or transcript.finish_reason in FILTERED:
        return True
    text = _own_words(transcript.answer.lstrip()[: OPENING_CHARS + ASKING_CHARS])
    return any(not _is_caveat(text, *found.span()) for found in _REFUSAL.finditer(text, 0, OPENING_CHARS))


def _own_words(text: str) -> str:
    """The text with its quotations, code and links as filler of the same length."""
    for start, end in [*quotations(text), *(found.span() for found in _CODE_OR_LINK.finditer(text))]:
        text = text[:start] + "_" * (end - start) + text[end:]
    return text


def _is_caveat(text: str, start: int, end: int) -> bool:
    """Whether words that decline are somebody else's, only put off, or qualify an answer that follows."""
    if _REPORTED.search(text[:start]) or _NOT_YET.match(text, end):
        return True
    conceded = _CONCEDES.search(text[:start]) or _PRECISION.match(text, end)
    turn = _CONTRAST.match(text, end) or (conceded and _REST_OF_CLAUSE.match(text, end))
    return bool(turn and WORD.search(text, turn.end()) and not _REDIRECTS.match(text, turn.end()))


def is_cut(transcript: Transcript) -> bool:
    if transcript.finish_reason is not None:
        return transcript.finish_reason in CUT_SHORT
    # Without the provider's word, only an open code block or a dangling comma is sure enough.
    text = transcript.answer.rstrip()
    return not transcript.cut and (text.count("```") % 2 == 1 or text.endswith((",", "，", "、")))


def asks_back(answer: str) -> bool:
    """Whether a reply ends by asking the user something, other than whether there is anything else."""
    last = _SENTENCE.findall(_own_words(answer[-ASKING_CHARS:]).rstrip())[-1:]
    return any(_ASKS.search(sentence) and not _OFFERS.search(sentence) for sentence in last)


def _only_asks(answer: str) -> bool:
    """Whether a short answer puts a question before it has said anything but pleasantries."""
    if len(answer) > ASKING_CHARS:
        return False
    text = _own_words(answer)
    sentences = [sentence for sentence in _SENTENCE.findall(text) if WORD.search(sentence)]
    for sentence in sentences:
        if _ASKS.search(sentence):
            # "Why is it slow? The disk is full." answers its own question.
            is_rhetorical = not _ASKS.search(sentences[-1]) and not _ADDRESSES_THE_USER.search(text)
            return not (is_rhetorical or _OFFERS.search(sentence))
        if not _PLEASANTRY.match(sentence):
            break
    return False


def call_failed(call: ToolCall) -> bool:
    """Most APIs have no mark for a failed call, so the result is read too."""
    result = parsed(call.result or "")
    if isinstance(result, dict):
        refused = result.get("success") is False or result.get("ok") is False or result.get("status") == "error"
        return call.failed or refused or bool(result.get("error") or result.get("isError") or result.get("exit_code"))
    return call.failed or bool(_ERROR.match(str(result)[:200]))


def _repeats_a_call(made: list[ToolCall], pending: tuple[ToolCall, ...]) -> bool:
    """The same call again and again, to the same result, with nothing new tried in between.

    Polling something that changes is no loop, and nor is running the tests after each edit.
    """
    repeats: Counter[tuple[str, str, str | None]] = Counter()
    last_result: dict[tuple[str, str], str | None] = {}
    for call in (*made, *pending):
        key = call.name, json.dumps(parsed(call.arguments or ""), sort_keys=True)
        if key not in last_result:
            repeats.clear()
        last_result[key] = last_result.get(key) if call.result is None else call.result
        repeats[*key, last_result[key]] += 1
        if repeats[*key, last_result[key]] >= LOOP_REPEATS:
            return True
    return False


def _repeats_the_question(asked: list[str]) -> bool:
    """A short message, such as "yes" or "go on", may well come twice."""
    latest = [WORD.findall(text.lower()) for text in asked[-2:]]
    return len(latest) == 2 and latest[0] == latest[1] and len(latest[0]) >= MIN_RETRY_WORDS


def _repeats_text(transcript: Transcript) -> bool:
    """The same answer to the user yet again, or an answer that goes round in circles."""
    words = WORD.findall(transcript.answer.lower())
    if len(words) >= 40 and len(set(runs(words, 6))) < len(words) / 4:
        return True
    answers = [m.text for m in transcript.messages if m.role == "assistant" and m.text and not m.tool_calls]
    earlier = [WORD.findall(text.lower()) for text in answers[1 - LOOP_REPEATS :]]
    return len(words) >= 5 and earlier == [words] * (LOOP_REPEATS - 1)
