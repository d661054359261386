import json

import pytest
from click.testing import CliRunner

from splitvane.cli.main import main
from splitvane.tables.labels import read_labels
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

    clean = calibrate(path, "--control", "a").stdout
    path.write_text(path.read_text().replace("a1,a,", "a1,A,") + "\nTotal,,40,300")
    assert calibrate(path, "--control", "A").stdout == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,ada,bob\n1,1,2", "has no columns of labels"),
        ("id,rater,label\n1,ada,1\n1,ada,2", 'line 3 gives "1" a second label from ada'),
        ("id,label\n1,great", 'line 2: label is "great"'),
        ("id,label,judge\n1,,1", "holds no labels"),
        ("1,2\n2,2\n3,3", "--rater-rows"),
        ("1,about 2,1,3\n1,2,2,3", 'answer 2: rater1 is "about 2"'),
        (",0,1,2,3\n0,1,2,3,\n1,1,3,3,2", "may be a header"),
        ("1,2,3,4,5\n1,1,2,2,1\n1,2,2,2,1", "may be a header"),
        ("id,label,judge\n1,1,5\n2,0,2", "Put both on one scale"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, text, message):
    (path := tmp_path / "labels.csv").write_text(text)
    result = calibrate(path)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_published_matrix_is_read_as_it_stands():
    found = json.loads(calibrate(data_file("labels/krippendorff_2011.csv"), "--json").stdout)

    assert (found["raters"], found["items"]) == (4, 12)
    assert list(found["alpha"].values()) == pytest.approx([0.743421, 0.815388, 0.849107, 0.797403], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1,2,3,nan\n1,3,3,2\n", ()),
        ("My labels\r\n\r\n1;2;3;\r\n1;3;3;2\r\n", ()),
        ("ada,1,2,3,.\nbob,1,3,3,2\n", ("--rater-rows",)),
        ("rater,1,2,3,4\nada,1,2,3\nbob,1,3,3,2\n", ("--rater-rows",)),
        (",0,1,2,3\n0,1,2,3,\n1,1,3,3,2\n", ("--rater-rows",)),
        (",q1,q2,q3,q4\nada,1,2,3,\nbob,1,3,3,2\n", ("--rater-rows",)),
    ],
)
def test_a_row_for_each_rater_reads_like_a_column_for_each(tmp_path, text, options):
    (rows := tmp_path / "rows.csv").write_text(text)
    (columns := tmp_path / "columns.csv").write_text("rater1,rater2\n1,1\n2,3\n3,3\n,2\n")

    assert calibrate(rows, *options).stdout == calibrate(columns).stdout


@pytest.mark.parametrize(
    "text",
    [
        "id,annotator,human_score,judge_score\na,ada,1,1\nb,ada,3,2\n",
        "id,rater,label\na,ada,1\na,Judge,1\nb,ada,3\nb,judge,2\n",
        "Rater A,judge\n1,1\n3,2\n",
    ],
)
def test_the_judge_is_found_under_its_usual_names_and_is_never_a_rater(tmp_path, text):
    (path := tmp_path / "labels.csv").write_text(text)

    found = json.loads(calibrate(path, "--json").stdout)

    assert (found["raters"], found["judge"]["agreement"]) == (1, 0.5)


def test_a_rate_that_no_label_measures_is_left_out_of_its_sentence(tmp_path):
    (path := tmp_path / "labels.csv").write_text("label,judge\n0,0\n0,1\n")

    said = " ".join(calibrate(path).stdout.split())

    assert "it fails 50.0% of what people fail" in said
    assert "sensitivity" not in said


def test_a_scale_starts_at_1_though_nobody_gave_it(tmp_path):
    (path := tmp_path / "labels.csv").write_text("label,judge\n3,3\n4,5\n5,4\n")

    result = calibrate(path)

    assert ("With 4 or 5 as a pass" in result.stdout, "from 1 to 5" in result.stderr) == (True, True)


def test_a_panel_that_is_split_between_two_scores_counts_in_part_for_each(tmp_path):
    (path := tmp_path / "labels.csv").write_text("label,judge\n3,2.5\n1,1.5\n")

    assert json.loads(calibrate(path, "--json").stdout)["judge"]["agreement"] == 0.5


def test_pass_and_fail_are_sent_to_the_hub_as_the_ends_of_its_scale(tmp_path):
    (path := tmp_path / "labels.csv").write_text("id,label\na,pass\nb,fail\nc,1\n")

    assert json.dumps([row.people["rater"] for row in read_labels(path)[0].values()]) == "[true, false, 1.0]"


def test_one_faulty_cell_does_not_turn_the_first_answer_into_names(tmp_path):
    (path := tmp_path / "labels.csv").write_text("1,2,3,3\n2x,2,3,1\n")

    assert 'answer 1: rater2 is "2x"' in calibrate(path, "--rater-rows").stderr


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("id,rater1,rater2,reviewer\na,1,1,2\nb,2,3,3\n", "reviewer"),
        ("id,label,gpt\na,pass,pass\nb,fail,pass\n", "gpt"),
        ("id,label,score,judge\na,1,2,1\nb,3,3,2\n", "score"),
        ("question,label\na,1\na,2\nb,2\nb,2\nc,3\nc,1\n", "question"),
        ("id,label,judge,group\na,1,1,old\nb,,0,old\nc,0,0,new\nd,,1,new\n", "group"),
        ("id,arm,label,judge,customer\na,x,1,1,ada\nb,x,,0,ada\nc,x,0,0,bo\nd,x,,1,cy\n", "customer"),
    ],
)
def test_an_unknown_column_that_could_change_the_figures_is_named_until_it_is_ignored(tmp_path, text, column):
    (path := tmp_path / "labels.csv").write_text(text)

    refused = calibrate(path)

    assert refused.exit_code == 2
    assert f'the column "{column}" is not known' in refused.stderr
    assert calibrate(path, "--ignore", column).exit_code == 0


def test_a_column_of_remarks_changes_nothing_and_is_mentioned(tmp_path):
    (clean := tmp_path / "clean.csv").write_text("id,rater1,rater21\na,1,1\nb,2,3\n")
    (noted := tmp_path / "noted.csv").write_text("id,rater1,rater21,Remarks\na,1,1,checked\nb,2,3,unsure\n")

    result = calibrate(noted)

    assert result.stdout == calibrate(clean).stdout
    assert "2 raters" in result.stdout
    assert "not used: Remarks" in result.stderr
