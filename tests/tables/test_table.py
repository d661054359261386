import gzip
import math
from datetime import UTC, datetime

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.errors import UserError
from splitvane.tables.cells import CellError
from splitvane.tables.files import json_lines
from splitvane.tables.table import read_table
from splitvane.tables.times import read_times
from splitvane.tables.values import read_values

CLEAN = "user,score\nada,1.5\nzoë,2\n"
MOMENT = datetime(2027, 1, 31, 14, 30, tzinfo=UTC).timestamp()


def read(tmp_path, content, name="t.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(path, ["user", "score"], ["absent"])
    assert "absent" not in table
    return table.labels("user"), table.values("score").tolist()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN, "t.csv"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "t.CSV"),
        (CLEAN.replace("\n", "\r"), "t.csv"),
        (CLEAN.replace(",", "\t"), "t.tsv"),
        (CLEAN + "\nGrand Total,3.5\n,\n", "t.csv"),
        ("sep=;\nUser ;SCORE;\nada;1,5;\n;;\nzoe\u0308;2;\n", "t.csv"),
        ('Votes, by user\n\nscore, user\n"1.5", "ada" \n  \n2, zoë', "t.txt"),
        ('user,note,score\nada,"two\nlines, and ""quotes""",1.5\nuser,note,score\nzoë,,2\n', "t.csv"),
        ('{"user": "ada", "score": 1.5, "x": NaN}\n\n{"Score": "2", "user": "zoë"}', "t.json"),
        (gzip.compress(CLEAN.encode(), mtime=0), "t.csv.gz"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content, name):
    assert read(tmp_path, content, name) == (["ada", "zoë"], [1.5, 2])


def test_a_last_row_of_someone_called_total_is_no_footer(tmp_path):
    assert read(tmp_path, "user,score\ntotal,1\ntotal,2") == (["total", "total"], [1, 2])


def test_a_last_row_is_no_footer_where_a_column_that_is_not_read_often_says_total(tmp_path):
    assert read(tmp_path, "kind,user,score\ntotal,ada,1\npart,bo,2\ntotal,cy,3") == (["ada", "bo", "cy"], [1, 2, 3])


def test_names_are_spelt_as_asked_for_or_as_most_rows_have_them(tmp_path):
    (path := tmp_path / "t.csv").write_text("arm\nOLD\nnew\nNew.\nｎｅｗ\nnew\nv1.1", encoding="utf-8")

    assert read_table(path, ["arm"]).names("arm", ["old"]) == ["old", "new", "new", "new", "new", "v1.1"]


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "t[1].parquet"
    duckdb.sql(
        "SELECT 7 AS user, true AS ok, NULL::DOUBLE AS gap, TIMESTAMPTZ '2027-01-31 15:30:00+01' AS t"
    ).write_parquet(str(path))

    table = read_table(path, ["user", "ok", "gap", "t"])

    assert (table.labels("user"), table.values("ok")[0], table.times("t")[0]) == (["7"], 1, MOMENT)
    assert math.isnan(table.values("gap")[0])


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        ("", "t.csv", "is empty"),
        ("user,score\n", "t.csv", "no rows"),
        ("user,scores\nada,1\n", "t.csv", 'no column "score". Did you mean "scores"?'),
        ("user,score,score\nada,1,2\n", "t.csv", '2 columns named "score"'),
        ("title\nuser,score\nada,1\nbob,1,5\n", "t.csv", "line 4 has 3 cells"),
        ('user,score\nada,"1\nbob,2\n', "t.csv", "line 2 cannot be read"),
        ('user,score\n"a\nb",1\nbob,\x1b[1mgood\n', "t.csv", r'line 4: score is "\x1b[1mgood"'),
        ("user;score\nada;1.234\n", "t.csv", "decimal mark or a thousands mark"),
        (CLEAN.encode("utf-16"), "t.csv", "not UTF-8"),
        ('{"user": "a", "score": 1}\n{"user": ', "t.jsonl", "line 2 is not valid JSON"),
        ('[{"user": "a", "score": 1}]', "t.json", "JSON array"),
        ('{"user": "a"}', "t.jsonl", 'no column "score"'),
        ('{"user": ' + "[" * 100_000, "t.jsonl", "line 1 is not valid JSON"),
        (CLEAN, "t.parquet", "cannot be read as Parquet"),
        (CLEAN, "t.csv.gz", "cannot be read"),
    ],
    ids=lambda given: str(given)[:30],
)
def test_a_faulty_table_names_the_cause(tmp_path, content, name, words):
    with pytest.raises(UserError) as raised:
        read(tmp_path, content, name)

    assert words in str(raised.value)


def test_json_lines_are_numbered_and_split_only_at_line_ends(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text('{"a": "x\u2028y"}\r\n\n{"a": 2}', encoding="utf-8")

    assert list(json_lines(path)) == [(1, {"a": "x\u2028y"}), (3, {"a": 2})]


@pytest.mark.parametrize(
    "column",
    [
        {"TRUE": 1, "no": 0, " Up ": 1, "down.": 0, "👍": 1, "0.5": 0.5},
        {"1,234.5": 1234.5, "1,000": 1000, "−2": -2, "(3.5)": -3.5, "4-": -4, "1.5E+3": 1500, "１２": 12},
        {"1.234,5": 1234.5, "1\u00a0000": 1000, "0,125": 0.125, "2.000": 2000},
        {"85%": 0.85},
        {"-$1,200.50": -1200.5, "$3": 3},
        {"1.234": 1.234},
    ],
)
def test_values_are_read_as_people_write_them(column):
    assert read_values(column) == column


@pytest.mark.parametrize(
    "column", [["1,234"], ["1.5", "1,5"], ["inf"], ["1e999"], ["#DIV/0!"], ["$1", "€1"], ["1.2.3"], ["."]]
)
def test_a_value_that_is_unclear_is_not_guessed(column):
    with pytest.raises(CellError):
        read_values(column)


def test_a_gap_is_not_zero():
    assert all(map(math.isnan, read_values(["", "NaN", "n/a", "NULL"]).values()))


@given(st.lists(st.floats(-1e100, 1e100)))
def test_any_printed_float_comes_back(numbers):
    assert read_values(map(repr, numbers)) == {repr(number): number for number in numbers}


@given(st.text("0123456789 .,:/-+()%$etzapmjan", max_size=24) | st.text(max_size=8))
def test_any_text_is_read_or_refused_by_name(text):
    for reader in (read_values, read_times):
        try:
            assert not math.isinf(reader([text])[text])
        except CellError as error:
            assert error.cell == text


@pytest.mark.parametrize(
    "cell",
    [
        "2027-01-31T14:30:00Z",
        "2027-01-31 14:30",
        "2027-01-31T20:00:00.000+0530",
        "2027-01-31 14:30:00 UTC",
        "2027/01/31 9:30:00 -05:00",
        "31/01/2027 14:30",
        "1/31/27 2:30 PM",
        "31.01.2027, 14:30:00",
        "31-Jan-2027 14:30",
        "January 31st, 2027 at 2:30pm",
        "Sun, 31 Jan 2027 14:30:00 GMT",
        "2027年1月31日 14:30",
        "46418.604166667",
        f"{MOMENT:.0f}",
        f"{MOMENT * 1000:.0f}",
        f"{MOMENT * 1e9:.0f}",
    ],
)
def test_times_are_read_as_people_write_them(cell):
    assert read_times([cell])[cell] == pytest.approx(MOMENT, abs=0.01)


def test_the_column_or_the_user_settles_whether_days_come_first():
    february = datetime(2027, 2, 1, tzinfo=UTC).timestamp()

    assert read_times(["01/02/2027", "13/02/2027"])["01/02/2027"] == february
    assert read_times(["02/01/2027"], "month-first")["02/01/2027"] == february
    assert read_times(["20270201"])["20270201"] == february
    with pytest.raises(CellError, match="--dates"):
        read_times(["01/02/2027"])
    with pytest.raises(CellError, match="read day-first"):
        read_times(["13/02/2027", "02/13/2027"])


@pytest.mark.parametrize("cell", ["Jan 2027", "14:30", "31 Jan", "Monday", "31 Jan 2027 14:30 CST", "2027/31/01 1:00"])
def test_no_part_of_a_time_is_made_up(cell):
    with pytest.raises(CellError):
        read_times([cell])


def test_an_offset_after_gmt_and_a_leading_year_keep_their_usual_meaning():
    assert read_times(["31 Jan 2027 17:30 GMT+3"]) == {"31 Jan 2027 17:30 GMT+3": MOMENT}
    assert read_times(["2027/02/01"], "day-first")["2027/02/01"] == datetime(2027, 2, 1, tzinfo=UTC).timestamp()
