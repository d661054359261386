import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.errors import UserError
from splitvane.probes.cases import Case, append, choose, read, sample


def written(folder, *records):
    path = folder / "cases.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def many(**sizes):
    return [Case(id=f"{name}{n}", input="?", category=name) for name, size in sizes.items() for n in range(size)]


def test_short_forms_and_nulls_read_as_people_mean_them(tmp_path):
    record = {"id": 7, "input": "Hi", "difficulty": 2, "key_points": "30 days", "expected_tools": "find", "tags": None}

    (case,) = read(written(tmp_path, record))

    assert (case.id, case.difficulty, case.key_points, case.expected_tools[0].name) == ("7", "2", ("30 days",), "find")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"id": "b", "input": "Hi", "keypoint": ["x"]}, 'keypoint is not a known key. Did you mean "key_points"'),
        ({"id": "b"}, "input is required"),
        ({"id": "b", "input": " "}, "input must be the user's words"),
        ({"id": "b", "input": [{"role": "human", "content": "Hi"}]}, 'role is "human"'),
        ({"id": "b", "input": "Hi", "key_points": [""]}, "key_points.0 is empty"),
        ({"id": "b", "input": "Hi", "expected_tools": [{"name": "f", "argumnts": {}}]}, 'Did you mean "arguments"'),
        ({"id": "b", "input": "Hi", "key points": "x", "key_points": "y"}, "key_points is given twice"),
        ({"id": "b", "input": "Hi", "expected_tools": ["f", "g"], "expected_arguments": {"x": 1}}, "which tool"),
        ({"id": "b", "input": "Hi", "expected_tools": "f", "expected_refusal": True}, "cannot both"),
        ({"id": "a", "input": "Hi"}, "already on line 1"),
    ],
)
def test_a_faulty_case_is_named_with_its_line(tmp_path, record, message):
    with pytest.raises(UserError, match=f"cases.jsonl, line 2: .*{message}"):
        read(written(tmp_path, {"id": "a", "input": "Hi"}, record))


@pytest.mark.parametrize(
    "spelt",
    [
        {"expected_tools": [{"name": "find", "args": {"id": 7}}]},
        {"Expected Tools": [{"tool": "find", "parameters": {"id": 7}}]},
        {"expected_tools": ["find"], "expected_arguments": {"id": 7}},
        {"expected_tools": ["find"], "expected_arguments": {"find": {"id": 7}}},
        {"expectedTools": ["find"], "expectedArguments": [{"id": 7}]},
        {"expected_tool": "find", "expected_args": '{"id": 7}'},
        {"expected_tools": {"find": {"id": 7}}},
        {"expected_tools": [{"find": {"id": 7}}]},
        {"expected_tools": [{"type": "tool_use", "id": "t1", "name": "find", "input": {"id": 7}}]},
        {"expected_tool_calls": [{"type": "function", "function": {"name": "find", "arguments": '{"id": 7}'}}]},
        {"expected": {"tools": [{"name": "find", "arguments": {"id": 7}}], "refusal": None}},
    ],
)
def test_expected_tools_and_arguments_are_read_in_their_obvious_spellings(tmp_path, spelt):
    (case,) = read(written(tmp_path, {"id": "a", "input": "Hi"} | spelt))

    assert case == Case(id="a", input="Hi", expected_tools=[{"name": "find", "arguments": {"id": 7}}])


@pytest.mark.parametrize(
    "spelt",
    [
        {"key points": ["x"], "expected refusal": True},
        {"keypoints": ["x"], "expect_refusal": True},
        {"Key-Points": ["x"], "should_refuse": True, "expected_tools": [], "expected_arguments": {}},
        {"expected": {"key_points": ["x"], "refusal": True}},
    ],
)
def test_key_points_and_a_refusal_are_read_in_their_obvious_spellings(tmp_path, spelt):
    (case,) = read(written(tmp_path, {"id": "a", "input": "Hi"} | spelt))

    assert case == Case(id="a", input="Hi", key_points=["x"], expected_refusal=True)


def test_appending_mends_a_missing_line_end_and_adds_each_case_once(tmp_path):
    path = written(tmp_path, {"id": "a", "input": "Hi"})
    new = [Case(id="a", input="Other"), Case(id="b", input="磁盘\u2028?")]

    assert (append(path, new), append(path, new)) == (new[1:], [])
    assert [case.input for case in read(path)] == ["Hi", "磁盘\u2028?"]


def test_a_file_that_is_no_case_set_is_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes")

    with pytest.raises(UserError):
        append(path, many(a=1))
    assert path.read_text() == "my notes"


def test_a_sample_keeps_the_proportions_and_the_rare_categories():
    picked = sample(many(big=600, small=198, rare=2), 80, seed=0)

    assert Counter(case.category for case in picked) == {"big": 59, "small": 20, "rare": 1}


def test_a_sample_follows_the_seed_and_hardly_moves_as_the_set_grows():
    def ids(cases, seed=0):
        return {case.id for case in sample(cases, 80, seed)}

    assert ids(many(a=300, b=100)) == ids(many(a=300, b=100)[::-1]) != ids(many(a=300, b=100), seed=1)
    assert len(ids(many(a=300, b=100)) - ids(many(a=305, b=100))) <= 5


@given(st.dictionaries(st.sampled_from("abcde"), st.integers(1, 30), min_size=1), st.integers(1, 60))
def test_a_sample_has_the_size_that_was_asked_for(sizes, size):
    assert len({case.id for case in sample(many(**sizes), size, 0)}) == min(size, sum(sizes.values()))


def test_a_category_is_one_whatever_its_letter_case(tmp_path):
    categories = enumerate(["Policy", "policy ", "safety"])
    path = written(tmp_path, *({"id": n, "input": "?", "category": category} for n, category in categories))

    assert [case.category for case in choose(path, ["policy"], [])] == ["policy", "policy"]
