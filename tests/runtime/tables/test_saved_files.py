"""A table gives the same frame however it was saved."""

import gzip
import io
import json
import pickle
import sys
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from rimba.runtime import RimbaError
from rimba.runtime.tables import ReadOptions, read_table
from rimba.runtime.tables.stream import Partition, TableStream

ROWS = [
    ["city", "price", "rooms", "zip", "sold", "listed"],
    ["São Paulo", "1234.5", "3", "02134", "true", "2024-01-31"],
    ["Zürich", "0.25", "", "10001", "false", "2024-02-01"],
    ["NA", "", "12", "00501", "true", ""],
    ["None", "7", "1", "02134", "", "2023-12-25"],
]
EXPECTED = pl.DataFrame(
    {
        "city": ["São Paulo", "Zürich", "NA", "None"],
        "price": [1234.5, 0.25, None, 7.0],
        "rooms": [3, None, 12, 1],
        "zip": ["02134", "10001", "00501", "02134"],
        "sold": [True, False, True, None],
        "listed": [datetime(2024, 1, 31), datetime(2024, 2, 1), None, datetime(2023, 12, 25)],
    }
)


def joined(separator=",", end="\n", cell=str):
    return "".join(separator.join(map(cell, row)) + end for row in ROWS)


CLEAN = joined()
HEADER, BODY = CLEAN.split("\n", 1)
SAVED = {
    "clean": CLEAN,
    "tabs": joined("\t"),
    "bars": joined("|"),
    "semicolons and decimal commas": joined(";").replace(".", ","),
    "points between thousands": joined(";").replace(".", ",").replace("1234", "1.234"),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.50"'),
    "spaces between thousands": joined(";").replace("1234.5", "1\u202f234,5"),
    "currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("0.25", "$0.25"),
    "CRLF": joined(end="\r\n"),
    "CR": joined(end="\r"),
    "CR CR LF": joined(end="\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "spaces after commas": joined(", "),
    "spaces before quotes": joined(", ", cell='"{}"'.format),
    "padded cells": joined(cell=" {} ".format),
    "all in quotes": joined(cell='"{}"'.format),
    "title": f"Homes for sale\n\n{CLEAN}",
    "title as wide as the table": f"Homes,,,,,\n,,,,,\n{CLEAN}",
    "title over semicolons": "Homes, flats, rooms\n" + joined(";"),
    "export details": f"Exported,2024-03-01\nBy,system\n\n{CLEAN}",
    "group names": f"Place,Offer,,,State,\n{CLEAN}",
    "line for Excel": "sep=;\n" + joined(";"),
    "blank rows": CLEAN.replace("\nZ", "\n\n  \n,,,,,\nZ") + "\n\n",
    "rule under the header": f"{HEADER}\n---,-,-,,,\n{BODY}",
    "repeated header": CLEAN.replace("\nZ", f"\n\ufeff{HEADER}\nZ"),
    "empty columns": joined(end=",,\n"),
    "separator after rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator after the header only": f"{HEADER},\n{BODY}",
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "totals": CLEAN + "Total,1241.75,16,,,\n",
    "words for missing": CLEAN.replace(",,10001", ",?,10001")
    .replace("NA,,", "NA,n/a,")
    .replace("4,,", "4,-,"),
    "whole numbers with a point": CLEAN.replace(",3,", ",3.0,"),
    "booleans in capitals": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": joined("\t", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("way", SAVED)
def test_text_reads_as_the_clean_file_does(way, tmp_path):
    content = SAVED[way]
    (tmp_path / "homes.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    assert_frame_equal(read_table(tmp_path / "homes.csv").frame, EXPECTED)


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)


WRITERS = {
    "parquet": pl.DataFrame.write_parquet,
    "arrow file": pl.DataFrame.write_ipc,
    "arrow stream": pl.DataFrame.write_ipc_stream,
    "json lines": pl.DataFrame.write_ndjson,
    "xlsx": lambda frame, path: write_workbook(
        path, {"Empty": [], "Homes": [["Homes"], [], frame.columns, *frame.rows()]}
    ),
}


@pytest.mark.parametrize("is_gzip", [False, True])
@pytest.mark.parametrize("format", WRITERS)
def test_other_formats_are_known_by_their_content(format, is_gzip, tmp_path, monkeypatch):
    path = tmp_path / "homes [1].data"
    WRITERS[format](EXPECTED, path)
    if is_gzip:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert_frame_equal(read_table(path).frame, EXPECTED)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert_frame_equal(read_table("-").frame, EXPECTED)


@pytest.mark.parametrize("format", [*WRITERS, "gzip"])
def test_a_file_cut_short_is_an_error(format, tmp_path):
    path = tmp_path / "homes"
    WRITERS.get(format, lambda *_: path.write_bytes(SAVED["gzip"]))(EXPECTED, path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(RimbaError, match=r"homes.*(cut short|damaged|expected a JSON object)"):
        read_table(path)


def test_parts_join_in_natural_order_whatever_their_format(tmp_path):
    EXPECTED[:1].write_csv(tmp_path / "part-2.csv")
    EXPECTED[1:3].rename(str.upper).write_parquet(tmp_path / "part-10.parquet")
    EXPECTED[3:].select(reversed(EXPECTED.columns)).write_ndjson(tmp_path / "part-11.jsonl")
    for other in ("_SUCCESS", ".part-1.csv.crc", "part-3.csv"):
        (tmp_path / other).touch()
    (tmp_path / "README.md").write_text("Homes")
    for source in (tmp_path, f"{tmp_path}/part-*", f"file://{tmp_path}"):
        table = read_table(source)
        assert_frame_equal(table.frame, EXPECTED)
        assert table.locate(2).startswith("row 2 of") and table.locate(2).endswith("part-10.parquet")


def test_folders_named_key_equals_value_give_a_column(tmp_path):
    EXPECTED.write_parquet(tmp_path, partition_by="zip")
    assert read_table(tmp_path).frame["zip"].to_list() == sorted(EXPECTED["zip"])


@pytest.mark.parametrize(("second", "message"), [("a\n1\n", "has no column 'b'"), ("a,b,c\n1,2,3\n", "'c'")])
def test_parts_need_the_same_columns(second, message, tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text(second)
    with pytest.raises(RimbaError, match=rf"2\.csv.*{message}"):
        read_table(tmp_path)


def test_a_workbook_keeps_every_digit_and_names_its_sheets(tmp_path):
    path, numbers = tmp_path / "book.xlsx", [0.123456789012345, 1e-12, 1.234]
    write_workbook(path, {"A": [["x"], *([x] for x in numbers)], "B": [["y"], [1]]})
    table = read_table(path, ReadOptions(decimal="comma"))
    assert table.frame["x"].to_list() == numbers
    assert "for 'B', give --sheet" in table.notices[0]
    assert [read_table(path, ReadOptions(sheet=s)).frame.columns for s in ("b", "2")] == [["y"], ["y"]]
    with pytest.raises(RimbaError, match="its sheets are 'A', 'B'"):
        read_table(path, ReadOptions(sheet="C"))
    sent = pickle.dumps(TableStream(path, ReadOptions()))
    assert b"0.1234" not in sent
    assert next(pickle.loads(sent).pieces(["x"], Partition(0))).parse().frame.height == 3


def test_the_sheet_with_the_wanted_columns_is_read_and_its_typed_in_numbers_agree(tmp_path):
    rows = [["x", "y"], ["1.234", "2,5"], [1.234, "1,250"], [0.5, 3]]
    write_workbook(tmp_path / "book.xlsx", {"Notes": [["Exported today"]], "Data": rows})
    assert read_table(tmp_path / "book.xlsx", target="y").frame.rows() == [
        (1234, 2.5),
        (1.234, 1.25),
        (0.5, 3),
    ]


def test_an_error_in_a_workbook_is_not_taken_for_a_missing_value(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet("Homes")
        sheet.write_column(1, 2, ["x", 1, 2, 3, 4, 5])
        sheet.write_formula(4, 2, "=1/0", None, "#DIV/0!")
    with pytest.raises(RimbaError, match=r"row 5 of sheet 'Homes' .* column 'x': expected a number"):
        read_table(tmp_path / "book.xlsx")


def test_json_lines_may_lack_keys_mix_kinds_and_hold_nan(tmp_path):
    rows = [{"a": 1}, {"a": float("nan"), "b": "x"}, {"a": "2.5", "c": [1]}, {"b": True, "c": 2}]
    (tmp_path / "t.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    table = read_table(tmp_path / "t.jsonl")
    assert table.frame.rows() == [(1, None, None), (None, "x", None), (2.5, None, "[1]"), (None, "true", "2")]
    assert table.locate(3).startswith("line 7 of")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [("cp1251", ["Москва", "Казань"]), ("cp1250", ["Łódź", "Kraków"]), ("cp932", ["東京", "大阪"])]
    + [("cp1252", words) for words in (["£5", "it’s"], ["Größe"], ["crème", "naïve"])],
)
def test_a_code_page_is_found_however_late_its_first_letter(encoding, words):
    content = "name,n\n" + "plain,1\n" * 140_000 + "".join(f"{word},2\n" for word in words)
    table = read_table(content.encode(encoding))
    assert table.frame["name"].tail(len(words)).to_list() == words
    assert "--encoding" in table.notices[0]


def test_options_override_what_would_be_worked_out():
    options = ReadOptions(encoding="koi8-r", separator=":")
    assert read_table("имя:a,b\nда:1,5\n".encode("koi8-r"), options).frame.to_dicts() == [
        {"имя": "да", "a,b": 1.5}
    ]
    with pytest.raises(RimbaError, match="line 3 of the CSV is not utf-8"):
        read_table(b"a\nb\ncaf\xe9\n", ReadOptions(encoding="utf-8"))
    for wrong in ({"encoding": "zlib"}, {"encoding": "nope"}, {"separator": "ab"}, {"separator": '"'}):
        with pytest.raises(RimbaError):
            ReadOptions(**wrong)


def test_bytes_are_text_and_never_a_path_or_an_archive(tmp_path):
    (tmp_path / "secret.csv").write_text("a\n1\n")
    assert read_table(bytes(tmp_path / "secret.csv")).frame.height == 0
    with pytest.raises(RimbaError):
        read_table(gzip.compress(b"a\n1\n"))
    assert read_table(b"a,b\nx^,1\n").frame.rows() == [("x^", 1)]  # how a zlib stream starts
