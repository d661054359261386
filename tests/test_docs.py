"""The README and docs/: every example loads, parses or runs, and every link leads somewhere."""

import asyncio
import re
import shlex
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

import click
import pytest

from docs import config_reference
from splitvane.cli.main import COMMANDS, main
from splitvane.config.loading import validate
from splitvane.config.root import Config
from splitvane.config.rubrics import Rubric
from tests.support.needs import program
from tests.support.serving import TONE, serving
from tests.support.upstream import mock_upstream

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"[\w/-]+\.(?:toml|csv|jsonl|json|md)\b")
EXCHANGE_ID = re.compile(r"\b[0-9a-f]{32}\b")


def blocks(*languages):
    """Each fenced block in one of `languages`, with its page."""
    return [
        (page, text) for page in PAGES for language, text in FENCE.findall(page.read_text()) if language in languages
    ]


def prose(page):
    return FENCE.sub("", page.read_text())


def command_lines(name):
    """The words of each command in a block that runs the program `name`, with its page."""
    start = re.compile(rf"^(?:\$ )?({name} (?:'[^']*'|\\\n|.)*)", re.MULTILINE)
    return [
        (page, shlex.split(line.replace("\\\n", ""), comments=True))
        for page, text in blocks("sh", "console", "text")
        for line in start.findall(text)
    ]


def mentions():
    """The words of each command that is named in a sentence or a table, with its page."""
    return [(page, shlex.split(span)) for page in PAGES for span in re.findall(r"`(splitvane [^`]+)`", prose(page))]


def each(examples):
    assert examples, "No example was found, so the pages or the patterns above have changed."
    return pytest.mark.parametrize("example", [pytest.param(example, id=page.stem) for page, example in examples])


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def parse(words):
    """Read a command line as the real command does, without running it. The files that it names are made empty."""
    for name in FILE_NAME.findall(" ".join(words)):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    _, name, *arguments = words
    with suppress(click.exceptions.Exit):
        root = main.make_context("splitvane", [name])
        main.get_command(root, name).make_context(name, arguments, root)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@each(blocks("toml"))
def test_a_toml_block_is_a_config_or_whole_tables_of_one(example):
    tables = {"upstream": "http://127.0.0.1:9"} | tomllib.loads(example)
    assert isinstance(validate(Config, tables, Path("splitvane.toml")), Config)


@each(blocks("ini"))
def test_an_ini_block_is_a_rubric(example):
    assert validate(Rubric, tomllib.loads(example), Path("rubric.toml")).criteria


@each(command_lines("splitvane"))
def test_a_command_line_parses(example):
    parse(example)


@each(mentions())
def test_a_command_in_a_sentence_parses_but_may_leave_arguments_out(example):
    with suppress(click.MissingParameter):
        parse(example)


@pytest.mark.parametrize("line", ["splitvane reprot", "splitvane report --htm x", "splitvane promote tone"])
def test_a_wrong_command_line_would_be_noticed(line):
    with pytest.raises(click.UsageError):
        parse(line.split())


def test_every_command_is_shown():
    assert {words[1] for _, words in command_lines("splitvane") + mentions()} >= set(COMMANDS)


async def test_the_python_and_curl_examples_run_against_serve(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-mock")
    curl = [program("curl"), "--noproxy", "*", "--silent", "--fail-with-body"]
    async with (
        mock_upstream() as upstream,
        serving(tmp_path, upstream.url, f"{TONE}[scorers.provenance]\n") as served,
    ):
        issued = (await served.chat("ada")).headers["X-Splitvane-Id"]

        def here(text):
            """An example's text, with this install's addresses and an id that it issued."""
            assert set(re.findall(r"https?://([\w.:-]+)", text)) <= {"127.0.0.1:8080", "127.0.0.1:8081"}
            text = text.replace("http://127.0.0.1:8080", served.listen).replace("http://127.0.0.1:8081", served.admin)
            return EXCHANGE_ID.sub(issued, text)

        for page, source in blocks("python"):
            if page.stem == "recipes":
                continue  # tests/integration runs these, each in a process of its own.
            before = len(upstream.seen)
            await asyncio.to_thread(exec, compile(here(source), page.name, "exec"), {})
            assert len(upstream.seen) - before == len(re.findall(r"\.(?:create|converse)\(", source)), page.name
        for page, words in command_lines("curl"):
            command = [*curl, *map(here, words[1:])]
            done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{page.name}: {done.stdout}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_relative_links_and_their_anchors_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_config_reference_is_what_the_models_give():
    assert config_reference.PAGE.read_text() == config_reference.render(), "Run `make reference`."
