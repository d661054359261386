import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from splitvane.cli.main import COMMANDS, main
from splitvane.config.loading import load
from tests.support.hub import TWO_ARMS


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, arguments)


def test_init_writes_a_working_config_whose_arm_appends(run, tmp_path):
    assert run("init", "--upstream", "http://127.0.0.1:9000").exit_code == 0
    config = load(tmp_path / "splitvane.toml")
    assert config.upstream == "http://127.0.0.1:9000"
    assert config.experiments["ask-first"].arms["candidate"].change.append
    assert "candidate  50%, appends to the prompt" in run("check").stdout


def test_check_names_a_judge_s_key_that_is_not_set(run, tmp_path):
    judge = '[scorers.quality]\nkind = "judge"\nbase_url = "http://127.0.0.1:9"\nmodel = "m"\napi_key_env = "NOT_SET"'
    (tmp_path / "splitvane.toml").write_text(f'upstream = "http://127.0.0.1:9"\n{judge}')
    assert "names NOT_SET, which is not set" in run("check").stdout


def test_init_leaves_an_existing_file_alone(run, tmp_path):
    (tmp_path / "splitvane.toml").write_text("mine")
    assert run("init").exit_code == 2
    assert (tmp_path / "splitvane.toml").read_text() == "mine"


def test_check_gives_its_faults_as_json_too(run, tmp_path):
    (tmp_path / "other.toml").write_text(TWO_ARMS + "wieght = 2")
    result = run("check", "-c", "other.toml", "--json")
    assert result.exit_code == 2
    assert 'Did you mean "weight"' in json.loads(result.stdout)["errors"][0]


def test_reading_with_no_store_says_so_and_creates_nothing(run, tmp_path):
    (tmp_path / "splitvane.toml").write_text('admin = "127.0.0.1:9"' + TWO_ARMS)
    assert "no store" in run("report").stderr
    assert not (tmp_path / "data").exists()


def test_a_misspelt_command_gets_the_nearest(run):
    assert 'Did you mean "rollback"' in run("rolback").stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(run, command):
    assert f"{command} [OPTIONS]" in run(command, "--help").stdout


def test_the_list_of_commands_loads_none_of_them():
    program = (
        "import sys; from splitvane.cli.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {"pydantic", "aiohttp", "duckdb", "rich"}.isdisjoint(loaded)
