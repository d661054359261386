"""Finding the code in an answer: in backticks and fences, and commands that are written as plain text."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

RAN = r"(?:re-?)?(?:ran|executed|invoked|called|issued|launched|triggered|performed|kicked off)"

_PROGRAM = re.compile(
    "ansible|ansible-playbook|apt|apt-get|awk|aws|az|bash|cargo|cd|chmod|chown|cp|crontab|curl|df|dig|dmesg|dnf|docker"
    "|docker-compose|du|ethtool|fdisk|gcloud|gh|git|gradle|grep|helm|htop|ifconfig|iostat|iotop|iptables|java|jq|jstack"
    "|journalctl|kubectl|ls|lsblk|lscpu|lsof|mkdir|mtr|mv|mvn|mypy|mysql|nc|netstat|nginx|npm|npx|nslookup|nvidia-smi"
    "|openssl|ping|pip|pnpm|podman|ps|psql|pytest|python3?|redis-cli|rm|rsync|ruff|sar|scp|sed|sh|smartctl|ss|ssh|sudo"
    "|strace|sysctl|systemctl|tar|tcpdump|telnet|terraform|tox|traceroute|uname|uptime|uv|vmstat|wc|wget|whoami|yarn|yum"
)
_PROGRAM_OR_WORD = re.compile("cat|echo|find|free|go|head|ip|kill|make|mount|node|service|tail|top")
"""Outside quotes, these are taken for English."""
_SHELLS = ("bash", "sh", "shell", "zsh", "console", "terminal", "sql")
_OUTPUTS = ("", "text", "txt", "plaintext", "output", "log", "json", "csv")

_MARKED = re.compile(
    r"```(?:(?P<language>[\w+-]{0,20})[ \r]{0,2}\n)?(?P<block>(?:[^`]++|`(?!``))*+)(?:```)?"
    r"|`(?P<inline>[^`\n]{1,500}+)`"
)
_BACK_TO_PROSE = (
    r"and|on|to|in|for|which|but|with|against|across|at|so|then|again|from|as|it|the|command|tool|earlier|first|twice"
    r"|[a-z]+ly|shows?|showed|is|was|a|here|there|just|now|before|after|myself|yesterday|today"
)
_UNMARKED = re.compile(
    rf"(?:\b(?i:{RAN}|(?:have|'ve|was|after) run(?:ning)?|used|using|with|via|output of)(?: the)?(?: command| tool)?:? "
    r"|(?:执行|运行|调用|跑|使用|通过|用)[了过]?(?:一下)?(?:命令|工具)?:? ?)"
    r"""(?:["'“「](?P<quoted>[^"'”」`\n]{1,200}+)["'”」]"""
    rf"|(?P<bare>[A-Za-z./][\w./-]{{0,80}}+(?: (?!(?:{_BACK_TO_PROSE})\b(?![./-]\w))[\w./=:|~*-]{{1,80}}+){{0,8}}))",
    re.ASCII,
)
_CALLED_A_COMMAND = re.compile(r" (?:command|tool)\b| ?(?:命令|工具)")


@dataclass(frozen=True)
class Code:
    start: int
    end: int
    text: str
    outer: tuple[int, int]
    """With its quotes or fence."""
    is_command: bool
    states_values: bool = False
    """It is a name or quoted output, so the values in it are checked. Those in a command or a program are not."""

    @property
    def is_bare(self) -> bool:
        """Nothing marks its end, so words of the sentence may have been taken for arguments."""
        return self.outer == (self.start, self.end)


def code_in(answer: str, tools: Collection[str]) -> Iterator[Code]:
    """The answer's code, in order."""
    end = 0
    for code in sorted((*_marked(answer, tools), *_unmarked(answer, tools)), key=lambda code: code.outer):
        if code.outer[0] >= end:
            end = code.outer[1]
            yield code


def blanked(answer: str, code: list[Code]) -> str:
    """The answer with these stretches as spaces: the 100 of `tail -n 100` states nothing."""
    characters = list(answer)
    for piece in code:
        characters[piece.start : piece.end] = " " * (piece.end - piece.start)
    return "".join(characters)


def _marked(answer: str, tools: Collection[str]) -> Iterator[Code]:
    for match in _MARKED.finditer(answer):
        group = "inline" if match["inline"] else "block"
        text, language = match[group].strip(), (match["language"] or "").lower()
        is_command = language in _SHELLS or bool(_CALLED_A_COMMAND.match(answer, match.end()))
        is_command = is_command or (not language and _is_command(text, tools))
        is_program = language not in _OUTPUTS or re.search(r"\w\(| = ", text[:80])
        shows_output = text.startswith("$ ") and "\n" in text
        yield Code(*match.span(group), text, match.span(), is_command, shows_output or not (is_command or is_program))


def _unmarked(answer: str, tools: Collection[str]) -> Iterator[Code]:
    for match in _UNMARKED.finditer(answer):
        if text := match["quoted"]:
            if _is_command(text, tools):
                yield Code(*match.span("quoted"), text, (match.start("quoted") - 1, match.end()), is_command=True)
            continue
        # A command ends with its sentence, and plain words after its last option are seldom arguments.
        text = re.sub(r"( -\S+)(?: [a-z]+){2,}$", r"\1", match["bare"].partition(". ")[0].rstrip(".:"))
        span = match.start("bare"), match.start("bare") + len(text)
        program, _, rest = text.partition(" ")
        if not rest and "_" in text:
            is_command = text in tools or bool(re.match(rf"(?i){RAN}|调用", match[0]))
        elif not rest:
            named = text in tools and _CALLED_A_COMMAND.match(answer, span[1])
            is_command = bool(named or (_PROGRAM.fullmatch(text) and re.match(rf"(?i){RAN}|执行|运行", match[0])))
        else:
            is_command = _has_options(text) or bool(_PROGRAM.fullmatch(program))
        if is_command:
            yield Code(*span, text, span, is_command=True)


def _is_command(text: str, tools: Collection[str]) -> bool:
    program = re.split(r"[\s(]", text, maxsplit=1)[0]
    known = _PROGRAM.fullmatch(program) or _PROGRAM_OR_WORD.fullmatch(program) or program in tools
    return bool(known or _has_options(text) or re.match(r"\$ |\./|(?:SELECT|SHOW|EXPLAIN|UPDATE|DELETE) ", text))


def _has_options(text: str) -> bool:
    return bool(re.match(r"[a-z][\w.-]*(?: \S+)*? (?:--?[a-zA-Z]|\| |&& )", text[:200]))
