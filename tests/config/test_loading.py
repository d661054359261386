import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.config.loading import load
from splitvane.config.root import Config
from splitvane.errors import UserError
from tests.support.hub import TWO_ARMS

TOP = 'upstream = "http://127.0.0.1:9"\n'


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "splitvane.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / "splitvane.toml")

    return read


def two(first, second, first_match="", second_match=""):
    return TOP + "".join(
        f"[experiments.{name}]\n{match}\narms.old = {{}}\narms.new = {{ {change} }}\n"
        for name, change, match in (("one", first, first_match), ("two", second, second_match))
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('upstraem = "http://x"', ["upstraem", 'Did you mean "upstream"']),
        ("", ["upstream is required"]),
        ('upstream = "api.openai.com"', ["upstream", "https://api.openai.com"]),
        ('upstream = "http://localhost:8080/v1"', ["upstream", "own address"]),
        (TOP + 'listen = "8080"', ["listen", "127.0.0.1:8080"]),
        (TOP + "data = “x”", ["not valid TOML", "line 2", "left double quotation mark"]),
        (TOP + 'data =\u00a0"x"', ["line 2", "no-break space"]),
        (TWO_ARMS + 'promt_file = "x"', ["experiments.tone.arms.candidate.promt_file", '"prompt_file"']),
        (TWO_ARMS + "traffic = 0.5", ["candidate.traffic", "under [experiments.tone]"]),
        (TWO_ARMS + "[experiments.tone]\nmde = 3", ["tone.mde is 3", "from 0 to 1", "0.03"]),
        (TWO_ARMS + "[experiments.tone.guardrails]\nerrors = 2", ["guardrails.errors is 2", "from 0 to 1"]),
        (TWO_ARMS + '[experiments.tone]\ngoal = "safety.secrt"\n[scorers.safety]', ["tone.goal", "no such part"]),
        (TOP + "[metrics.thumbs]\nmissing = 7", ["thumbs.missing", "outside"]),
        (TOP + "[metrics.revenue]\nmissing = 1e308", ["revenue.missing"]),
        (TWO_ARMS + 'append_file = "~nobody-here/x"', ["append_file", "not a file"]),
        (TWO_ARMS + f'append_file = "{"x" * 300}"', ["append_file", "not a file"]),
        (TWO_ARMS + 'data = "x"', ["belongs at the top"]),
        (TWO_ARMS + 'prompt_file = "gone.md"', ["candidate.prompt_file", "gone.md"]),
        (TWO_ARMS + 'prompt = "New."', ["experiments.tone.match is required"]),
        (TWO_ARMS + "weight = -1", ["candidate.weight", "greater than or equal to 0"]),
        (TWO_ARMS + "body.stream = true", ["body.stream"]),
        (TWO_ARMS + 'headers.X-A = "a\\r\\nB: c"', ["headers.X-A"]),
        (TWO_ARMS + '[experiments.tone]\ncontrol = "curent"', ["experiments.tone.control", 'Did you mean "current"']),
        (TWO_ARMS + '[experiments.tone]\ngoal = "thumb"', ["experiments.tone.goal", 'Did you mean "thumbs"']),
        (TWO_ARMS + "[experiments.tone]\ntraffic = 50", ["experiments.tone.traffic is 50"]),
        (TWO_ARMS + '[experiments.tone.match]\nmodle = "m"', ["match.modle", '"model"']),
        (TOP + "[experiments.tone.arms.only]", ["two arms"]),
        (TOP + '[experiments."a,b".arms.x]\n[experiments."a,b".arms.y]', ["experiments.a,b is not a usable name"]),
        (TOP + '[metrics.refund]\nper = "tasks"', ["metrics.refund.per", 'Did you mean "task"']),
        (TOP + "[metrics.errors]", ["metrics.errors is already"]),
        (TOP + "[scorers.provenance]\nsampel = 1", ["scorers.provenance.sampel", '"sample"']),
        (TOP + '[scorers.judge]\nbase_url = "http://x"\nmodle = "m"', ["scorers.judge.modle", '"model"']),
        (TOP + "[scorers.provenence]", ["scorers.provenence.kind", '"provenance"']),
        (TOP + "x = " + "[" * 5000, ["nested"]),
    ],
)
def test_a_fault_names_the_file_the_key_and_the_way_out(read, text, words):
    with pytest.raises(UserError) as raised:
        read(text)
    for word in ["splitvane.toml: ", *words]:
        assert word in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        'upstream = "https://me:s3cret@x.example"',
        TOP + 'redis = "redis://:s3cret@x.example"',
        TOP + 'api_key_env = "sk-s3cret"',
        TOP + 'api_key = "sk-s3cret"',
        TWO_ARMS + 'headers.Authorization = "Bearer s3cret"',
    ],
)
def test_a_secret_in_the_file_is_refused_and_not_repeated(read, text):
    with pytest.raises(UserError) as raised:
        read(text)
    assert "s3cret" not in str(raised.value)


def test_files_saved_on_windows_give_the_same_plan(read, tmp_path):
    text = TWO_ARMS.replace('append = "Be brief."', 'append_file = "more.md"')
    (tmp_path / "more.md").write_bytes("Be brief.\n简短。\n".encode())
    clean = read(text).planned()
    (tmp_path / "more.md").write_bytes("Be brief.\r\n简短。\r\n".encode("utf-8-sig"))
    assert read(text.replace("\n", "\r\n").encode("utf-8-sig")).planned() == clean
    with pytest.raises(UserError, match="Save it as UTF-8"):
        read(text.encode("utf-16"))


def test_an_upgrade_keeps_the_salt(read):
    assert read(TWO_ARMS).planned().experiments[0].salt == "tone:dc27f674aa90"


def test_a_passage_to_swap_is_required_of_every_arm_s_requests(read):
    config = read(TWO_ARMS + 'swap = { old = "Be formal.", new = "" }')
    assert config.planned().experiments[0].match.passages == ("Be formal.",)


@pytest.mark.parametrize(
    "text",
    [
        two('prompt = "A"', 'append = "B"', 'match = "all"'),
        two(
            'prompt = "A"',
            'prompt = "B"',
            'match.prompt_contains = "You are"',
            'match.prompt_contains = "You are kind"',
        ),
        two('model = "a"', 'model = "b"', 'match.model = "gpt-*"', 'match.model = "*-mini"'),
        two("body.reasoning.effort = 1", "body.reasoning.effort = 2"),
        two('headers.X-A = "1"', 'headers.x-a = "2"'),
        two('swap = { old = "Be kind.", new = "" }', 'swap = { old = "kind", new = "" }'),
    ],
)
def test_experiments_that_would_overwrite_each_other_are_refused(read, text):
    with pytest.raises(UserError, match=r"experiments\.two and experiments\.one both change"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        two('append = "A"', 'append = "B"'),
        two('prompt = "A"', 'model = "b"', 'match = "all"'),
        two(
            'prompt = "A"', 'prompt = "B"', 'match.prompt_contains = "Write a title"', 'match.prompt_contains = "Help"'
        ),
        two('model = "a"', 'model = "b"', 'match.model = "gpt-*"', 'match.model = "claude-*"'),
        two('model = "a"', 'model = "b"', 'match.header.X-App = "a"', 'match.header.x-app = "b"'),
        two("body.reasoning.effort = 1", "body.reasoning.summary = 2"),
    ],
)
def test_independent_experiments_may_run_together(read, text):
    assert list(read(text).experiments) == ["one", "two"]


KEYS = st.sampled_from([*Config.model_fields, "tone", "arms", "match", "kind", "judge", "range", "swap", "pin"])
VALUES = st.sampled_from(['"x"', '""', "1", "-1", "nan", "true", "[]", "[1, 2]", "{}", "2027-01-01", '"redis://["'])


@given(st.lists(st.tuples(st.lists(KEYS, min_size=1, max_size=5).map(".".join), VALUES), max_size=3))
def test_any_settings_load_or_get_a_worded_error(tmp_path_factory, settings):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(TOP + "".join(f"{key} = {value}\n" for key, value in settings))
    try:
        assert load(path).planned().upstream.url == "http://127.0.0.1:9"
    except UserError as error:
        assert str(error).startswith(f"{path}: ")


def test_a_final_newline_moves_nobody(read):
    salts = {read(TWO_ARMS.replace("brief.", end)).planned().experiments[0].salt for end in ("brief.", r"brief.\n")}
    assert len(salts) == 1


def test_a_segment_that_is_named_twice_is_one_segment(read):
    assert read(TWO_ARMS + '[experiments.tone]\nsegments = ["a", "b", "a"]').experiments["tone"].segments == ("a", "b")


@pytest.mark.parametrize(
    "line",
    [
        'pin.ada-4471 = "candidat"',
        'pin.candidate = "ada-4471"',
        "pin.ada-4471 = 1",
        'pin.ada-4471.com = "candidate"',
        'pin = { ada-4471 = "a", ada-4471 = "a" }',
        'pin.ada-4471 = "a"\n[experiments.tone.pin.ada-4471]',
        "arms.c.headers.X-Tenant = 4471",
    ],
)
def test_a_fault_names_no_pinned_user_and_no_header_value(tmp_path, line):
    path = tmp_path / "splitvane.toml"
    path.write_text(f'{TOP}[experiments.tone]\narms.a = {{}}\narms.candidate.append = "Hi."\n{line}')

    with pytest.raises(UserError) as refused:
        load(path)

    assert "4471" not in str(refused.value).removeprefix(str(path))
