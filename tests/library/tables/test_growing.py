import gzip
import random
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedelm.tables.cells.column import Cells
from fedelm.tables.options import FileOptions
from fedelm.tables.readers import growing
from fedelm.tables.readers.growing import GrowingFiles
from fedelm.tables.readers.sources import joined


class Reader:
    """Takes the numbers of column `a`."""

    def __init__(self, folder, **options):
        self.data, self.said, self._options = folder / "data", [], FileOptions(**options)
        self.data.mkdir()
        self._files = None
        self.restart()

    def restart(self):
        marks = self._files and self._files.marks
        self._files = GrowingFiles(
            self.data, self._options, self.data.with_name("copies"), self.said.append, marks
        )

    def write(self, name, data, mode="ab"):
        with (self.data / name).open(mode) as file:
            file.write(data.encode() if isinstance(data, str) else data)
        return self.look()

    def look(self):
        taken = []

        def take(table):
            values = [
                x for chunk in joined(table.name, [table]).chunks() for x in Cells(chunk, "a").numbers()
            ]
            taken.extend(values)
            return len(values)

        self._files.look(take)
        return taken


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(growing, "PATIENCE_SECONDS", 0)


def lines(numbers, form="{},x\n"):
    return "".join(map(form.format, numbers))


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("t.csv", "a,b\n" + lines(range(100, 130)), "utf-8"),
        ("t.csv", "\ufeffWard 3\r\n\r\nb;a;c\r\n" + lines(range(100, 130), '"é\r\n;";{};1\r\n'), "utf-8"),
        ("t.tsv", "a\tb\r" + lines(range(100, 130), "{}\té\r"), "cp1252"),
        ("t.csv", "a,b\r\n" + lines(range(100, 130), "{},上\r\n"), "utf-16"),
        ("t.arff", "@relation r\n@attribute a numeric\n@data\n" + lines(range(100, 130), "{}\n"), "utf-8"),
    ],
    ids=["plain", "quoted", "returns", "wide", "arff"],
)
def test_a_file_that_arrives_in_any_pieces_gives_each_row_once(tmp_path, name, text, encoding):
    reader, data, chance = Reader(tmp_path, encoding=encoding), text.encode(encoding), random.Random(0)
    cuts, taken = [0, 2, 9, *sorted(chance.sample(range(10, len(data)), 12)), len(data)], []
    for start, end in pairwise(cuts):
        taken += reader.write(name, data[start:end])
        if chance.random() < 0.3:
            reader.restart()
    assert taken == list(range(100, 130))
    assert reader.look() == []


def test_a_line_without_its_end_waits(reader, impatient):
    assert reader.write("t.csv", "a,b\n1,x\n2,x") == [1]
    assert reader.said == ["The last line of data/t.csv waits for its line end."]
    assert reader.write("t.csv", "y\n") == [2]


def test_old_rows_are_not_read_again(reader):
    reader.write("t.csv", "a,b\n" + lines(range(5000)))
    with (reader.data / "t.csv").open("r+b") as file:
        file.seek(10_000)
        file.write(b'\0"\xff' * 100)
    reader.restart()
    assert reader.write("t.csv", "7,x\n") == [7]


def test_appended_rows_keep_the_files_decimal_mark(reader):
    assert reader.write("t.csv", "a;b\n1,5;x\n") == [1.5]
    assert reader.write("t.csv", "1,234;x\n") == [1.234]


@pytest.mark.parametrize("name", ["t.parquet", "t.csv.gz"])
def test_a_half_written_file_waits_without_a_word(reader, name, monkeypatch):
    monkeypatch.setattr(growing, "PATIENCE_SECONDS", 3600)
    pq.write_table(pa.table({"a": range(50)}), sink := pa.BufferOutputStream())
    data = (
        gzip.compress(("a,b\n" + lines(range(50))).encode()) if "gz" in name else sink.getvalue().to_pybytes()
    )
    assert reader.write(name, data[:-10]) == []
    assert reader.write(name, data[-10:]) == list(range(50))
    assert not reader.said


def test_a_bad_file_is_reported_once_left_alone_and_tried_again_when_mended(reader, impatient):
    good = "a,b\n" + lines(range(3))
    reader.write("t.csv", good)
    assert reader.write("t.csv", "3,x\noops,x\n") == []
    assert reader.write("u.csv", "a,b\n9,x\n") == [9]
    assert reader.write("t.csv", "5,x\n") == []
    (report,) = reader.said
    assert "data/t.csv, line 6, column 'a'" in report and "'oops'" in report and "set aside" in report
    assert (reader.data / "t.csv").read_text() == good + "3,x\noops,x\n5,x\n"
    assert reader.write("t.csv", good + "3,x\n4,x\n5,x\n", "wb") == [3, 4, 5]


def test_a_file_whose_counted_rows_changed_is_set_aside(reader, impatient):
    reader.write("t.csv", "a,b\n1,x\n2,x\n")
    assert reader.write("t.csv", "a,b\n10,x\n2,x\n3,x\n", "wb") == []
    assert "already counted" in reader.said[0]


@pytest.mark.parametrize("restart", [False, True])
def test_renamed_and_rotated_files_are_not_counted_again(reader, restart):
    reader.write("log.csv", "a,b\n1,x\n")
    (reader.data / "log.csv").rename(reader.data / "old.csv")
    assert reader.write("log.csv", "a,b\n2,x\n") == [2]
    (reader.data / "old.csv").rename(reader.data / "older.csv")
    (reader.data / "log.csv").rename(reader.data / "old.csv")
    if restart:
        reader.restart()
    assert reader.write("old.csv", "3,x\n") == [3]
    assert reader.write("log.csv", "a,b\n4,x\n") == [4]
