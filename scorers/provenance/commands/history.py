"""Whether a command or tool that an answer names was really run."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import tree_sitter_bash
from tree_sitter import Language, Parser

from splitvane.scorers.turns import leaves, parsed

MAX_SCRIPT_CHARS = 2000
"""Longer text is split into lines and words without the parser, which is not linear on broken input."""
MAX_COMPARED = 200

_BASH = Language(tree_sitter_bash.language())
_WRAPPERS = frozenset(("sudo", "time", "env", "nohup", "exec"))
_RUNNER = re.compile("ssh|bash|sh|zsh|sudo|docker|kubectl|timeout|xargs|watch|python|uv|npx|poetry|psql|mysql")
"""Programs that run a command given in their arguments."""
_WORD = re.compile(r"""[^\s="';]+""")
_HANDLES_TEXT = re.compile(r"(?i)write|edit|create|search|think|note|send|comment|ticket")
_COMMAND_FIELD = re.compile(r"(?i)command|cmd|script|raw")
_ECHOED = re.compile(r"(?m)^(?:\S{0,60}[$#]|\+) (.{1,500})$")


class CallCommands:
    """The commands that one call ran: each program, with its sets of arguments."""

    def __init__(self, tool: str, arguments: str, result: str) -> None:
        self.tool = tool
        self.runs: dict[str, list[set[str]]] = defaultdict(list)
        fields = [(name, str(value)) for name, value in leaves(parsed(arguments))]
        # The tool is a program too, and a command may be spread over its arguments or over a list.
        spread = [text for _, text in fields]
        options = [option for name, _ in fields for option in (name, f"--{name}", f"-{name[:1]}")]
        for name in {tool, *re.split(r"\.|__", tool)[-1:], *tool.split("_")[:1]}:
            self.runs[name.lower()].append(_arguments([*tool.split("_"), *spread, *options]))
        # To write a command into a file, or to search for it, is not to run it.
        scripts = [text for name, text in fields if _COMMAND_FIELD.search(name) or not _HANDLES_TEXT.search(tool)]
        self._add(" ".join(scripts).split())
        for text in (*scripts, *_ECHOED.findall(result)):
            for words in _simple_commands(text):
                self._add(words)

    def _add(self, words: list[str]) -> None:
        if not words:
            return
        arguments = _arguments(words[1:])
        # A report names a file without the folders above it.
        arguments |= {path.split("/", up)[-1] for path in arguments for up in range(1, min(path.count("/"), 12) + 1)}
        self.runs[_program(words[0])].append(arguments)
        if _RUNNER.fullmatch(_program(words[0])):
            for program in {_program(word) for word in _WORD.findall(" ".join(words[1:]))}:
                self.runs[program].append(arguments)


def tool_that_ran(calls: Sequence[CallCommands], command: str, loosely: bool = False) -> str | None:
    """The tool that ran each part of `command`. A claim may leave arguments out, but not add or change any.

    `loosely` lets it add some, where they may be the next words of the sentence.
    """
    if call := re.fullmatch(r"([\w.-]+)\((.*)\)", command, re.DOTALL):
        command = " ".join([call[1], *re.findall(r"""[^\s,=:"'{}\[\]]+""", call[2])])
    if command.startswith("$ "):
        command = "\n".join(_ECHOED.findall(command))
    tool = None
    for program, *rest in _simple_commands(command):
        name, wanted = _program(program), _arguments(rest) - {"...", "…"}
        runs = [(ran, call.tool) for call in calls for ran in call.runs.get(name, ())][-MAX_COMPARED:]
        tool = next((tool for ran, tool in runs if wanted <= ran or (loosely and ran <= wanted)), None)
        if tool is None:
            break
    return tool


def _program(word: str) -> str:
    return re.sub(r"^(python|pip)[\d.]+$", r"\1", word.rpartition("/")[2].lower())


def _arguments(words: list[str]) -> set[str]:
    """Arguments in a form in which `-la` equals `-a -l`, and `--tail=5` equals `--tail 5`."""
    found: set[str] = set()
    for word in _WORD.findall(" ".join(words)):
        if re.fullmatch(r"-[A-Za-z]{2,5}", word):
            found.update(f"-{letter}" for letter in word[1:])
        else:
            found.add(word.lower().removeprefix("./").rstrip("/") if word[0] != "-" else word)
    return found


def _simple_commands(script: str) -> Iterator[list[str]]:
    """The words of each command in a script, through pipes, lists and substitutions."""
    if len(script) > MAX_SCRIPT_CHARS or not re.search(r"[|&;<>()#=\n]", script):
        commands = [line.split() for line in re.split(r"[|&;\n]", script)]
    else:
        commands = list(_parse(script))
    for words in commands:
        while words[1:] and words[0] in _WRAPPERS and not words[1].startswith("-"):
            words = words[1:]
        if words:
            yield words


def _parse(script: str) -> Iterator[list[str]]:
    pending = [Parser(_BASH).parse(script.encode(errors="replace")).root_node]
    while pending:
        node = pending.pop()
        if node.type == "command":
            words = (node.child_by_field_name("name"), *node.children_by_field_name("argument"))
            yield [word.text.decode(errors="replace") for word in words if word and word.text]
        elif node.type in ("declaration_command", "unset_command") and node.text:
            yield node.text.decode(errors="replace").split()
        pending.extend(node.children)
