import json

import pytest
from click.testing import CliRunner

from splitvane.cli.main import main

CALL = {"id": "c1", "type": "function", "function": {"name": "cpu", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": "How busy is it?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": '{"cpu": 41}'},
]


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("splitvane.logs.configure", lambda level: None)

    def run(rows, *arguments):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return CliRunner().invoke(main, ["score", "in.jsonl", *arguments])

    return run


def test_a_rule_needs_no_config_and_gives_a_line_for_each_answer_in_order(score):
    rows = [
        {"id": f"n{n}", "messages": MESSAGES, "answer": f"磁盘 CPU is at {41 + n % 2 * 46}%.", "label": 1}
        for n in range(99)
    ]
    result = score([*rows, {"messages": [], "answer": "It is 5."}], "--scorer", "provenance", "--json")

    *lines, last = map(json.loads, result.stdout.splitlines())
    assert [(line["id"], line["value"] == 1) for line in lines] == [(f"n{n}", n % 2 == 0) for n in range(99)]
    (finding,) = lines[1]["findings"]
    assert rows[1]["answer"][finding["start"] : finding["end"]].startswith("87")
    assert last == {"id": 100, "value": None, "findings": [], "unscored": "no_sources"}
    assert (result.exit_code, "Unscored: 1 no_sources" in result.stderr) == (0, True)


@pytest.mark.parametrize(("bad", "fault"), [({"id": "b", "messages": []}, ": answer is required"), ([], " is a JSON")])
def test_a_faulty_line_is_named_and_costs_no_other_answer_its_score(score, bad, fault):
    good = {"messages": [], "answer": "Hi.", "tools": None}
    result = score([good, bad, good], "--scorer", "safety", "--json")

    assert [json.loads(line)["value"] for line in result.stdout.splitlines()] == [1, None, 1]
    assert (result.exit_code, f"in.jsonl, line 2{fault}" in result.stderr) == (2, True)


def test_a_file_with_no_answer_in_it_is_refused_at_its_first_line(score):
    result = score([{"text": "Hi."}] * 3, "--scorer", "safety")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr == "in.jsonl, line 1: messages is required. Add it.\n"


def test_half_an_emoji_does_not_break_the_scorer(score):
    row = {"messages": [{"role": "user", "content": "\ud83d"}], "answer": "\ud83d It is 5.", "sources": ["4"]}

    (finding,) = json.loads(score([row], "--scorer", "provenance", "--json").stdout)["findings"]

    assert row["answer"][finding["start"] : finding["end"]] == "5"


def test_a_broken_function_shows_its_error_as_text_and_fails_the_command(score, tmp_path):
    (tmp_path / "checks.py").write_text("def check(transcript):\n    raise ValueError(transcript.answer)\n")
    (tmp_path / "splitvane.toml").write_text(
        'upstream = "http://127.0.0.1:9"\n[scorers.mine]\nkind = "custom"\nfunction = "checks.py:check"'
    )
    result = score([{"messages": [], "answer": "\x1b[2J[red]"}], "--scorer", "mine")
    assert (result.exit_code, r"line 2: ValueError: \x1b[2J[red]" in result.stdout) == (1, True)
