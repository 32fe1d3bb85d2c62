"""What a cell means, and the messages for those that can't be known."""

import csv
import io
import time
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rimba.runtime import RimbaError, SchemaError
from rimba.runtime.schema import Feature
from rimba.runtime.tables import ReadOptions, read_table
from rimba.runtime.tables.stream import Partition, TableStream


def column(cells, separator=";", features=None, **options):
    content = f"x{separator}n\n" + "".join(f'"{cell}"{separator}1\n' for cell in cells)
    return read_table(content.encode(), ReadOptions(**options), features=features).frame["x"].to_list()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3\n4,5\n", "line 3 of the CSV: it has 1 value and the header has 2"),
        ("a;b;c\n1;2;3\n4;5\n", "line 3 of the CSV: it has 2 values and the header has 3"),
        ("a,b\n1,2,3\n4\n5,6\n", "line 2 of the CSV: it has 3 values.*\nline 3 of the CSV: it has 1 value"),
        ("a,b\n1,2\n1,5,\n3,4\n", "line 3 of the CSV: it has 3 values"),
        ('a,b\n"x\ny",1\n\n"z,2\nw,3\n', "line 5 of the CSV: a quote opens"),
        ('a,b\n"x,1\ny,2\n"z",3\n', "line 2 of the CSV: a quote opens"),
        ("a,b,a \n1,2,3\n", "line 1 of the CSV: columns 1 and 3 are both named 'a'"),
        (
            "a,b\n" + "1,2\n" * 30 + "3,about 4\n",
            "line 32 of the CSV, column 'b': expected a number.*--categ",
        ),
        ("a,b\n1,2\n3,inf\n", "line 3 of the CSV, column 'b'.*'inf'"),
        ("a,b\n1,01/02/2024\n2,03/04/2024\n", "line 2 of the CSV, column 'b'.*--dates day-first"),
        ("a,b\n1,13/02/2024\n2,02/13/2024\n", "line 2 of the CSV, column 'b'.*could be swapped"),
        (
            "a,b\n" + "1,2024-01-05\n" * 9 + "2,2024-02-30\n",
            "line 11 of the CSV, column 'b': expected a date",
        ),
        ("a;b\n1;987\n2;1,234\n", "line 3 of the CSV, column 'b'.*--decimal comma"),
        ("", "is empty"),
        ("\n ,\n", "is empty"),
    ],
)
def test_what_cannot_be_known_names_its_line_column_and_remedy(content, message):
    with pytest.raises(RimbaError, match=message):
        read_table(content.encode())


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "2,5"], {}, [1.234, 2.5]),
        (["1,234", "2.5"], {}, [1234, 2.5]),
        (["1.234", "2,5"], {}, [1234, 2.5]),
        (["1.234", "987"], {}, [1.234, 987]),
        (["1.234", "987"], {"decimal": "comma"}, [1234, 987]),
        (["1,234"], {"decimal": "point"}, [1234]),
        (["1,234", "1,234,567", "12,34,567"], {}, [1234, 1234567, 1234567]),
        (["0,125", "1'234.5", "−3", "(12.5)", "１２", "1,5E-3"], {}, [0.125, 1234.5, -3, -12.5, 12, 0.0015]),
        (["12.3%", "5 %", "NaN"], {}, [0.123, 0.05, None]),
        (["$5", "€5"], {}, ["$5", "€5"]),
        (["07", "12"], {}, [7, 12]),
        (["82.03-", "15-", "1"], {}, [-82.03, -15, 1]),
        (["caf\u00e9", "cafe\u0301"], {}, ["caf\u00e9", "caf\u00e9"]),
        (["9007199254740993", "1"], {}, [9007199254740993, 1]),
        (["12345678901234567890123", "1"], {}, ["12345678901234567890123", "1"]),
        (["2", "3", "4", "5more"] * 3, {}, ["2", "3", "4", "5more"] * 3),
        (["1.2.10", "1.3.11"], {}, ["1.2.10", "1.3.11"]),
        (["Yes", "No", "NA", " "], {}, ["Yes", "No", "NA", None]),
    ],
)
def test_cells_are_read_as_they_were_meant(cells, options, expected):
    assert column(cells, **options) == expected


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "2024-03-25 14:05",
            "2024-03-25T14:05:00Z",
            "2024-03-25 16:05:00+02:00",
            "2024-03-25T08:35:00.000-0530",
        ),
        *("2024/03/25 14:05:00", "25/03/2024 14:05", "25.03.24 14:05", "3/25/24 2:05 PM", "25-Mar-24 14:05"),
        *("March 25th, 2024 2:05pm", "Mon, 25 Mar 2024 14:05:00 GMT", " 2024-03-25 14:05:00 UTC"),
    ],
)
def test_the_usual_spellings_of_a_time(cell):
    expected = [datetime(2024, 3, 25, 14, 5), None]
    assert column([cell, "NA"]) == column([cell, "NA"], features=[Feature("x", "datetime")]) == expected


def test_an_option_or_another_column_settles_the_order_of_a_date():
    assert column(["01/02/03 12:30 AM"], dates="day-first") == [datetime(2003, 2, 1, 0, 30)]
    assert column(["01-02-03"], dates="month-first") == [datetime(2003, 1, 2)]
    assert column(["01-02-03"], dates="year-first") == [datetime(2001, 2, 3)]
    table = read_table(b"start,end\n01/02/2024,25/02/2024\n")
    assert table.frame["start"].item() == datetime(2024, 2, 1)
    assert "day first" in table.notices[0]


def test_a_type_depends_on_the_last_row_too():
    rows = "1,1,01/02/2024\n" * 30_000
    frame = read_table(f"a,b,c\n{rows}0.5,007,13/02/2024\n".encode()).frame
    assert frame.row(0) == (1.0, "1", datetime(2024, 2, 1))


def test_a_stream_settles_its_first_piece_by_its_last():
    content = b"a;b\n" + b"1.234;01/02/2024\n" * 40 + b"2,5;02/13/2024\n"
    stream = TableStream(content, ReadOptions(), [Feature("a", "numeric"), Feature("b", "datetime")])
    first = next(stream.pieces(stream.columns, Partition(0), 64)).parse().frame
    assert first.height < 10
    assert stream.typed(first)[0].row(0) == (1234, datetime(2024, 1, 2))


def test_a_bare_na_among_quoted_text_is_missing():
    assert read_table(b'"a","b"\n"x",NA\n"y","u"\n').frame["b"].to_list() == [None, "u"]
    assert read_table(b'"a","b"\n"x","NA"\n"y","u"\n').frame["b"].to_list() == ["NA", "u"]


@pytest.mark.parametrize(
    ("other", "number", "expected"),
    [("male", "NA", None), ("male", "", "NA"), ("male", "?", "NA"), ("EU", "NA", "NA"), ("007", "", None)],
)
def test_na_among_text_is_missing_where_numbers_have_it_and_it_looks_out_of_place(other, number, expected):
    table = read_table(f"a,b\n{other},1\nNA,{number}\n".encode())
    assert table.frame["a"].to_list() == [other, expected]
    assert bool(table.notices) == (expected is None)


@pytest.mark.parametrize(
    ("categories", "expected"),
    [(("male", "NA"), ["NA", "None"]), (("male",), [None, "None"]), (("EU", "US"), ["NA", "None"])],
)
def test_na_is_scored_as_training_saw_it(categories, expected):
    assert column(["NA", "None"], features=[Feature("x", "categorical", categories)]) == expected


def test_digits_that_parquet_stores_as_text_stay_text(tmp_path):
    pl.DataFrame({"code": ["12", "7"], "power": ["130", "?"], "y": ["1", "0"]}).write_parquet(tmp_path / "t")
    assert read_table(tmp_path / "t", target="y").frame.rows() == [("12", 130, "1"), ("7", None, "0")]


def test_a_retrain_keeps_the_earlier_names_and_categories():
    like = [Feature("zip", "categorical", ("N1",)), Feature("age", "numeric"), Feature("gone", "numeric")]
    assert read_table(b"ZIP,Age\n10001,3\n", like=like).frame.to_dicts() == [{"zip": "10001", "age": 3}]


def test_values_that_differ_as_slips_do_get_a_notice():
    (notice,) = read_table(b"a,b\nleft,x\nLeft.,y\n").notices
    assert "'Left.' and 'left' count as different values" in notice


def test_amounts_with_units_are_text_with_a_notice():
    table = read_table(("a,b\n" + "".join(f"${i}.5M,{i % 2} kg\n" for i in range(30))).encode())
    assert table.frame.dtypes == [pl.String, pl.String]
    assert ["'a' as text, since its values have units" in notice for notice in table.notices] == [True]


def test_a_row_of_totals_is_left_out_wherever_there_is_a_target():
    content, features = b"id,x,y\na,1,10\nb,2,20\nc,4,30\nTotal,7,60\n", [Feature("x", "numeric")]
    assert read_table(content, target="y").frame["y"].to_list() == [10, 20, 30]
    assert read_table(content, target="y", features=features).frame.rows() == [(1, 10), (2, 20), (4, 30)]
    assert read_table(content, features=features).frame.height == 4


NUMBER_CELLS = [
    *("1", "-2.5", "+3", ".5", "5.", "1e3", "1E-2", "007", "1.234", "0.1234567890123456789", "1e999"),
    *(
        "",
        '""',
        '"4"',
        " 6",
        "7 ",
        " ",
        "NaN",
        "nan",
        "inf",
        "NA",
        "-",
        ".",
        "e",
        "1e",
        "0x1F",
        "1_0",
        "8 kg",
    ),
    *('"1,5"', "1.2.3", "9%", "a", "\t1"),
]


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(*[st.sampled_from(NUMBER_CELLS[:11]) | st.sampled_from(NUMBER_CELLS)] * 2), max_size=3)
)
def test_numbers_parsed_directly_are_those_that_their_text_gives(rows):
    content = "\n".join(map(",".join, [("a", "b"), *rows, ("1", "2")])).encode()

    def read(only_typed):
        stream = TableStream(content, ReadOptions(), [Feature("a", "numeric"), Feature("b", "numeric")])
        (piece,) = stream.pieces(stream.columns, Partition(0), only_typed=only_typed)
        rows = piece.parse()
        frame, problems = stream.typed(rows.frame)
        return frame.fill_nan(None).rows(), problems, rows.numbers.tolist()

    assert read(["a", "b"]) == read([])


def test_text_ignore_and_target_match_headers_loosely():
    content = b"Zip Code , NOTES,Label\n" + b"1,1,07\n" * 20 + b"2,word,12\n"
    table = read_table(content, target="label", text=["zip_code"], ignore=["notes"])
    assert table.frame.row(0, named=True) == {"Zip Code": "1", "Label": "07"}
    with pytest.raises(RimbaError, match="no column 'lable'; did you mean 'Label'"):
        table.column("lable")


def test_headers_that_polars_would_take_for_patterns_are_names():
    content = b'*,^a.*$,ab\n"1,5",x,2024-01-05\nNA, y,5 Jan 2024\n,,\n'
    frame = read_table(content).frame
    assert [name.strip() for name in frame.columns] == ["*", "^a.*$", "ab"]
    assert frame.rows() == [(1.5, "x", datetime(2024, 1, 5)), (None, "y", datetime(2024, 1, 5))]


def test_a_schema_decides_the_types_and_other_columns_do_not_matter():
    features = [
        Feature("code", "categorical", ("1", "01", "x")),
        Feature("size", "numeric"),
        Feature("ok", "categorical", ("True", "False")),
        Feature("day", "datetime"),
    ]
    content = b"junk, SIZE ,Code,ok,day\n01/02/03,007,01,yes,20240531\n,?,1,NA,\n"
    assert read_table(content, features=features).frame.to_dicts() == [
        {"code": "01", "size": 7.0, "ok": "true", "day": datetime(2024, 5, 31)},
        {"code": "1", "size": None, "ok": None, "day": None},
    ]
    with pytest.raises(SchemaError, match="line 3 of the CSV, column 'size'") as caught:
        read_table(content.replace(b"?", b"big"), features=features)
    assert caught.value.problems[0][:2] == (1, "size")
    with pytest.raises(SchemaError, match="no column for the feature 'size'; if it is 'SIZES', rename"):
        read_table(content.replace(b"SIZE", b"SIZES"), features=features)
    with pytest.raises(RimbaError, match="could mean the column 'Size' or 'SIZE'"):
        read_table(content.replace(b"junk", b"Size"), features=features)


def test_an_empty_cell_of_a_single_column_is_a_row():
    assert read_table(b'x\n1\n""\n\n2\n').frame["x"].to_list() == [1, None, 2]


@pytest.mark.parametrize(
    "content",
    [
        b"a,b\n" + b'a","b\n' * 100_000,
        b"," * 200_000 + b"a\n",
        b"a" + b"," * 50_000 + b"\n" + b"1\n" * 100_000,
    ],
    ids=["quotes", "columns", "padding"],
)
def test_a_pathological_text_is_dealt_with_in_bounded_work(content):
    started = time.process_time()
    with pytest.raises(RimbaError):
        read_table(content, features=[Feature("a", "numeric"), Feature("b", "numeric")])
    assert time.process_time() - started < 20  # quadratic work would take many minutes


CELLS = st.text('ab1 ,;"\n\ré', max_size=6).map("x{}x".format)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-16"]),
    st.booleans(),
    st.integers(1, 80),
)
def test_pieces_and_partitions_of_any_size_give_the_rows_and_lines_written(
    rows, separator, end, encoding, has_inches, n_bytes
):
    text, lines = separator.join("abc") + end, []
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=separator).writerow(row)
        lines.append(len(text.splitlines()) + 1)
        text += line.getvalue()[:-2] + end
    if has_inches:  # a quote that isn't regular
        lines.append(len(text.splitlines()) + 1)
        rows = [*rows, ['5"', "b", "c"]]
        text += separator.join(rows[-1])
    stream = TableStream(text.encode(encoding), ReadOptions(separator=separator), expected=list("abc"))
    partitions = stream.partitions(2 * n_bytes)
    found = [piece.parse() for part in partitions for piece in stream.pieces(list("abc"), part, n_bytes)]
    assert pl.concat(piece.frame for piece in found).rows() == list(map(tuple, rows))
    assert [number for piece in found for number in piece.numbers] == lines


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*'a1,,;"\n\n\r .-/%$', "NA", "2024", "\0", "\xff", "\xfe"]), max_size=30))
def test_any_bytes_give_a_table_or_a_message(tokens):
    content = "".join(tokens).encode("latin-1")
    for source, features in (
        (content, None),
        (b"a,b\n" + content, [Feature("a", "numeric"), Feature("b", "datetime")]),
    ):
        try:
            table = read_table(source, features=features)
        except RimbaError as error:
            assert "the CSV" in str(error)
        else:
            assert table.frame.height <= len(tokens)
