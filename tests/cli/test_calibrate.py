import json

import pytest
from click.testing import CliRunner

from splitvane.cli.main import main
from tests.support.needs import data_file


def calibrate(*arguments):
    return CliRunner().invoke(main, ["calibrate", *map(str, arguments)])


def test_real_labels_give_their_known_agreement():
    found = json.loads(calibrate(data_file("labels/pandalm.csv"), "--json").stdout)

    assert found["alpha"]["nominal"] == pytest.approx(0.864221, abs=1e-6)
    assert [pair["kappa"] for pair in found["rater_pairs"]] == pytest.approx([0.852023, 0.878944, 0.861661], abs=1e-6)
    judge = found["judge"]
    assert (judge["items"], judge["unscored"], judge["agreement"]) == (974, 25, pytest.approx(697 / 974))


def test_a_row_for_each_label_reads_like_a_column_for_each_rater(tmp_path):
    (wide := tmp_path / "wide.csv").write_text("Item;Ada;Bob;Judge\na;pass;pass;1\nb;fail;PASS;0\nc;fail;;1\n")
    (long := tmp_path / "long.csv").write_text(
        "id,rater,label,judge\na,Ada,1,1\na,Bob,1,\nb,Ada,0,0\nb,Bob,1,0\nc,Ada,0,1"
    )

    result = calibrate(long)

    assert result.stdout == calibrate(wide, "--rater", "ada", "--rater", "bob").stdout
    assert "agrees with them on 50.0% of 3 answers" in result.stdout


def test_a_file_with_arms_gives_the_corrected_difference(tmp_path):
    rows = [f"{arm}{n},{arm},{n % 2 if n < 40 else ''},{int(arm == 'b' or n % 2)}" for arm in "ab" for n in range(200)]
    (path := tmp_path / "labels.csv").write_text("\n".join(["id,arm,label,judge", *rows]))

    assert "Name one with --control" in calibrate(path).stderr
    arm = json.loads(calibrate(path, "--control", "a", "--json").stdout)["experiments"]["labels.csv"]["b"]
    assert (arm["judge_difference"], arm["difference"]) == pytest.approx((0.5, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,ada,bob\n1,1,2", "has no columns of labels"),
        ("id,rater,label\n1,ada,1\n1,ada,2", 'line 3 gives "1" a second label from ada'),
        ("id,label\n1,great", 'line 2: label is "great"'),
        ("id,label,judge\n1,,1", "holds no labels"),
        ("id,label,judge\n1,1,5\n2,0,2", "Put both on one scale"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, text, message):
    (path := tmp_path / "labels.csv").write_text(text)
    result = calibrate(path)
    assert (result.exit_code, message in result.stderr) == (2, True)
