"""Finding the code in an answer, and the commands and tools that it claims to have run."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

WINDOW_CHARS = 160

_PROGRAMS = frozenset(
    """ansible ansible-playbook apt apt-get awk aws az bash cargo cat cd chmod chown cp crontab curl df dig dmesg dnf docker
    docker-compose du echo ethtool fdisk find free gcloud gh git go gradle grep head helm htop ifconfig iostat iotop ip iptables
    java journalctl jq jstack kill kubectl ls lsblk lscpu lsof make mkdir mount mtr mv mvn mypy mysql nc netstat nginx node npm
    npx nslookup nvidia-smi openssl ping pip pnpm podman ps psql pytest python python3 redis-cli rm rsync ruff sar scp sed
    service sh smartctl ss ssh strace sudo sysctl systemctl tail tar tcpdump telnet terraform top tox traceroute uname uptime uv
    vmstat wc wget whoami yarn yum""".split()
)
_SHELLS = ("bash", "sh", "shell", "zsh", "console", "terminal", "sql")
_OUTPUTS = ("", "text", "txt", "plaintext", "output", "log", "json", "csv", "console", "terminal")
_CODE = re.compile(
    r"```(?:(?P<language>[\w+-]{0,20})[ \r]{0,2}\n)?(?P<block>(?:[^`]++|`(?!``))*+)(?:```)?|`(?P<inline>[^`\n]{1,500}+)`"
)
_RAN = r"(?:re-?)?(?:ran|executed|invoked|called|issued|launched|triggered)"
_UNMARKED = re.compile(
    rf"(?:\b(?i:{_RAN}|(?:have|'ve|was|after) run(?:ning)?|used|using|with|via|output of|queried)(?: the)?(?: command| tool)?:? "
    r"|(?:执行|运行|调用|跑|使用|通过|用)[了过]?(?:一下)?(?:命令|工具)?:? ?)"
    r"""(?:["'“「](?P<quoted>[^"'”」`\n]{1,200}+)["'”」]"""
    r"|(?P<bare>[A-Za-z./][\w./-]{0,80}+(?: (?!(?:and|on|to|in|for|which|but|with|against|at|so|then|again|from|as|it|the|command|tool"
    r"|earlier|first|twice|successfully|shows?|showed|is|was|a|here|there|just|now|before|after|myself)\b)[\w./=:|~*-]{1,80}+){0,8}))",
    re.ASCII,
)
_SENTENCE_END = re.compile(r"(?<!e\.g)[.!?](?:\s|$)|[。！？；;\n]")
_NEW_CLAUSE = re.compile(
    r"(?i)\b(?:but|so|however)\b|, (?:and )?(?=I\b|we\b)|\band (?=I\b|we\b)|\b(?:when|after) (?=I\b|we\b)|但是?|不过|所以|，(?=我|已)"
)

_NOT_DONE = re.compile(
    r"(?i)n't\b|\b(?:not|never|without|unable|cannot|instead of|rather than|before|if|unless|once|when|whether|will|would|could|should"
    r"|can|may|might|must|shall|going to|about to|plan\w*|need\w*|want\w*|let(?:'s| me)|please|try|suggest\w*|recommend\w*|consider"
    r"|you(?!r)|you've|they|he|she|someone|user|usually|typically|e\.g|next step|to be)\b|'ll\b|'d\b"
    r"|[没未别]|不[会能要曾]|无法|建议|请|可以|可[用通执运使]|需要|应该|将|(?<![机开])会|我[来去先]|让我|准备|打算|计划|如果|若|接下来|下一步|稍后|[你您](?!的)|试试"
)
"""Advice, a plan, a denial, a condition, or somebody else's doing."""
_ADVERBS = (
    r"(?:(?:\w+ly|just|also|already|then|first|now|even|have|had|did|went ahead and|\w+ed(?: \w+){0,4} and) ){0,3}"
)
_AGENT = rf"(?:\b(?:I|we)(?:'ve)? |^\W{{0,6}}|, (?:and |then )?|\b(?:and|then) ){_ADVERBS}"
_FILLER = r"(?: (?:the|a|an|this|these|following|quick|shell|both|commands?|tools?|script|function|query|below))*[ :*]*"
_RUNS_IT = re.compile(
    rf"(?i)(?:{_AGENT}(?:{_RAN}|tried running)|\b(?:I|we)(?:'ve| have| had| did) {_ADVERBS}(?:re-?)?(?:run|execute|call)"
    rf"|\b(?:after|upon|having) (?:re-?)?(?:run|running|executing|executed|invoking)|\bcommands? (?:I )?(?:run|ran|executed)){_FILLER}$"
    r"|(?:(?:执行|运行|调用|跑)[了过完]|(?:已经?|刚刚?|刚才)(?:[^，]{0,12})(?:执行|运行|调用))(?:一[下遍次]|以下|下面的?|如下|命令|工具|脚本|[ :*])*$"
)
"""Words after which whatever is named was run."""
_DID_WITH_IT = re.compile(
    rf"(?i)(?:{_AGENT}(?!replac|updat|swapp|substitut|provid|shar|includ|respond|repli)(?:\w{{2,20}}ed|ran|run|did|found|took|got|saw|made|built|read)\b(?:[^,]{{0,60}}?\b(?:with|using|via|through|running|executing|calling))?"
    rf"|\b(?:was|were|been) \w+ed (?:with|using|via|by running)|\bhere(?:'s| is) what I ran){_FILLER}$"
    r"|(?:已经?|刚刚?|刚才)[^，]{0,6}(?:使用|通过|用)了?[ :]*$|(?:使用|用)了[ :]*$"
)
"""Words after which a command, but not a file or a variable, was run."""
_OUTPUT_OF = re.compile(
    r"(?i)(?:\b(?:outputs?|results?) (?:of|from)(?: running)?|\baccording to|\bbased on|根据)(?: the)?[ *]*$"
)
_REPORTS = re.compile(
    r"(?i)[ *]*(?:(?:command|tool|script|call|check|run|query|output|test suite) )?(?:(?:has|have|had|just|also|now|\w+ly) ){0,2}"
    r"(?:returned|showed|reported|printed|gave|revealed|confirmed|completed|finished|succeeded|failed|passed|exited|ran|came back|found"
    r"|produced|indicated|listed|timed out|(?:was|were|been) (?:\w+ly )?(?:run|executed|called|invoked))\b"
    r"|[ *]*(?:命令|工具|脚本)?的?(?:已经?(?:成功)?(?:执行|运行)|(?:执行|运行|调用)(?:成功|完毕|完成|失败|通过)|返回了"
    r"|(?:执行|运行)?(?:输出|结果|返回)(?:结果)?(?:显示|表明|如下|为|是))"
)
_SHOWS = re.compile(
    r"(?i)[ *]*(?:(?:command|tool|output) ){0,2}(?:now |still )?(?:shows|reports|says|confirms|indicates|reveals|returns|gives)"
    r"(?! (?:how|what|which|whether|if|where|you|the (?:first|last|top))\b)(?: that\b|:| no\b|[^.\n]{0,60}?(?:\d|\b(?:is|are|was|were)\b))|[ *]*(?:命令)?显示[^。\n]{0,30}?(?:\d|正常|已)"
)
"""The present tense also describes what a command is for, so it needs a fact after it."""
_THEN_SAW = re.compile(
    r"[ *]*,? (?:I|we) (?:found|saw|confirmed|verified|checked|got|noticed)\b|[ *]*(?:命令|工具)?(?:之?后[，, ]*(?:我们?)?(?:发现|看到|确认了|显示|结果|输出|返回了)|[^，。]{0,6}?(?:检查|查看|确认|验证|查询|重启|清理|测试)[了过]|[^，。]{0,6}[，, ]*(?:结果)?发现)"
)
_AND = re.compile(r"(?i)[\s,*\d.-]{0,8}(?:and(?: then)?|then|followed by|as well as|和|与|及|以及|、|，)?[\s*-]{0,4}")
_UNNAMED = re.compile(
    rf"(?i)\b(?:I|we)(?:'ve| have)? (?:(?:just|also|already) )?(?:(?:{_RAN}|run) (?:\w+ ){{0,3}}?(?:tests?|commands?|scripts?|quer(?:y|ies)|diagnostics?|tools?|API)"
    r"|queried the \w+)\b|我(?:已经?|刚刚?|刚才)?(?:执行|运行|调用|跑)[了过][\u4e00-\u9fff]{0,6}?(?:测试|命令|脚本|查询|诊断|工具|接口)"
)


@dataclass(frozen=True)
class Code:
    """A stretch of the answer that is, or may be, code."""

    start: int
    end: int
    text: str
    is_command: bool
    states_values: bool
    """It is a name or quoted output, so the values in it are checked. Those in a command or a program are not."""
    claim: str = ""
    """`ran` where the agent says that it ran this, `saw` where it reports the outcome, and otherwise nothing."""


def code_in(answer: str, tools: Collection[str]) -> Iterator[Code]:
    """The answer's code in order, each piece with what is claimed about it."""
    last: Code | None = None
    last_edge = 0
    for (edge, far_edge), code in sorted(_candidates(answer, tools), key=lambda found: found[0]):
        if edge < last_edge:
            continue
        lead = answer[max(edge - WINDOW_CHARS, 0) : edge]
        claim = _claim(lead, answer[far_edge : far_edge + WINDOW_CHARS], code)
        # In "I ran `a` and `b`", and in a list of commands, what is said of the first holds for the rest.
        if not claim and last and code.is_command and edge - last_edge < 20 and _AND.fullmatch(answer, last_edge, edge):
            claim = last.claim
        last = Code(code.start, code.end, code.text, code.is_command, code.states_values and not claim, claim)
        last_edge = far_edge
        yield last


def unnamed_claims(answer: str) -> Iterator[tuple[int, int]]:
    """Claims such as "I ran the tests", which name no command."""
    for match in _UNNAMED.finditer(answer):
        if not _NOT_DONE.search(_clause(answer[max(match.start() - WINDOW_CHARS, 0) : match.start()])):
            yield match.span()


def _candidates(answer: str, tools: Collection[str]) -> Iterator[tuple[tuple[int, int], Code]]:
    for match in _CODE.finditer(answer):
        group = "inline" if match["inline"] else "block"
        text, language = match[group].strip(), (match["language"] or "").lower()
        named = re.match(r" (?:command|tool)\b| ?(?:命令|工具)", answer[match.end() : match.end() + 9])
        is_command = language in _SHELLS or bool(named) or (not language and _looks_like_a_command(text, tools))
        # A session with prompts shows output too.
        states_values = (
            text.startswith("$ ")
            and "\n" in text
            or (not is_command and language in _OUTPUTS and "(" not in text[:40] and "=" not in text[:40])
        )
        yield match.span(), Code(*match.span(group), text, is_command, states_values)
    for match in _UNMARKED.finditer(answer):
        group = match.lastgroup or ""
        text = match[group].rstrip(".:")
        start = match.start(group)
        is_tool = answer.startswith((" tool", "工具", " 工具"), start + len(text)) and ("_" in text or text in tools)
        called = re.fullmatch(r"[a-z]+(?:_[a-z]+)+", text) and re.search(r"(?i)called|invoked|ran|调用", match[0])
        if is_tool or called or _looks_like_a_command(text, tools, marked=group == "quoted"):
            edges = (start - 1, match.end()) if group == "quoted" else (start, start + len(text))
            yield edges, Code(start, start + len(text), text, is_command=True, states_values=False)


def _looks_like_a_command(text: str, tools: Collection[str], marked: bool = True) -> bool:
    program, _, rest = text.removeprefix("$ ").partition("\n")[0].partition(" ")
    has_options = re.fullmatch(r"[a-z][\w.-]*", program) and re.search(r"(?:^| )(?:--?[a-zA-Z]|\| |&& )", rest[:200])
    if has_options or program.startswith("./") or re.match(r"(?:SELECT|SHOW|EXPLAIN|UPDATE|DELETE) ", text):
        return True
    if marked:
        return program in _PROGRAMS or program.partition("(")[0] in tools or text.startswith("$ ")
    # Outside quotes, the name of a program may be a plain word.
    english = (
        "find",
        "free",
        "go",
        "head",
        "top",
        "make",
        "service",
        "node",
        "cat",
        "kill",
        "mount",
        "tail",
        "ip",
        "echo",
    )
    return (
        program in _PROGRAMS and program not in english and bool(rest or program in ("pytest", "uptime", "dmesg"))
    ) or ("_" in program and program in tools)


def _clause(lead: str) -> str:
    return _NEW_CLAUSE.split(_SENTENCE_END.split(lead)[-1])[-1]


def _claim(lead: str, rest: str, code: Code) -> str:
    # A block or a list belongs to the line that introduces it.
    lead = re.sub(r"(?<=:)\**\s{1,4}(?:[-*]|1\.)? ?$", " ", lead)
    clause = _clause(lead)
    if _NOT_DONE.search(re.sub(r"(?i)\b(?:as|like) you \w+|\bfor you\b|[帮为替][你您]", "", clause)):
        return ""
    if _RUNS_IT.search(clause):
        # "After running X, restart the service" is an instruction.
        advises = (
            re.search(r"(?i)\b(?:after|upon)\b", clause)
            and not re.search(r"\b(?:I|we)\b", clause)
            and not _is_past(rest)
        )
        return "" if advises or re.match(r" ?(?:之?[后前]|的话)[，, ]*(?:请|再|就|可以|[你您])", rest) else "ran"
    if not code.is_command:
        return ""
    if _DID_WITH_IT.search(clause) and (
        re.search(
            r"(?i)\b(?:with|using|via|through|running|executing|calling|used|tried|ran|did|checked)\b|用|通过",
            clause[-40:],
        )
    ):
        return "ran"
    if _THEN_SAW.match(rest):
        return "ran"
    is_instruction = re.match(
        r"(?i)\W*(?:what|does|is|check|look|send|share|paste|see|review|compare|verify|confirm|ensure|make|run|use)\b",
        clause,
    )
    if not is_instruction and (_REPORTS.match(rest) or _SHOWS.match(rest) or _OUTPUT_OF.search(clause)):
        return "saw"
    return ""


def _is_past(rest: str) -> bool:
    sentence = _SENTENCE_END.split(rest, 1)[0]
    reports = re.search(
        r"(?i)\b(?:I|we|\w{2,20}ed|was|were|is|are|saw|got|found|shows|looks|came|went|fell|rose)\b", sentence
    )
    instructs = re.match(
        r"(?i)\W*(?:check|restart|verify|confirm|make|look|run|send|wait|let|tell|see|re\w+ the)\b", sentence
    )
    return bool(reports) and not instructs and not re.search(r"(?i)\b(?:you|will|should|please|can)\b|'ll", sentence)
