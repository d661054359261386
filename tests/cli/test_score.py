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


def test_a_faulty_line_is_named_before_anything_is_scored(score):
    result = score([{"messages": [], "answer": "Hi."}, {"messages": []}], "--scorer", "safety")
    assert (result.exit_code, result.stdout, result.stderr) == (
        2,
        "",
        "in.jsonl, line 2: answer is required. Add it.\n",
    )


def test_a_broken_function_shows_its_error_as_text_and_fails_the_command(score, tmp_path):
    (tmp_path / "checks.py").write_text("def check(transcript):\n    raise ValueError(transcript.answer)\n")
    (tmp_path / "splitvane.toml").write_text(
        'upstream = "http://127.0.0.1:9"\n[scorers.mine]\nkind = "custom"\nfunction = "checks.py:check"'
    )
    result = score([{"messages": [], "answer": "\x1b[2J[red]"}], "--scorer", "mine")
    assert (result.exit_code, r"line 2: ValueError: \x1b[2J[red]" in result.stdout) == (1, True)
