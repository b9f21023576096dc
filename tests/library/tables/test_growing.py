import bz2
import gzip
import lzma
import random
import resource
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedelm.tables.cells.column import Cells
from fedelm.tables.following import growing, marks, new_rows
from fedelm.tables.following.fingerprints import LANDMARKS, Fingerprint
from fedelm.tables.following.growing import GrowingFiles
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.sources import joined


class Reader:
    """Takes the numbers of column `a`, from a folder or from one file in it."""

    def __init__(self, folder, single="", **options):
        self.data, self.said, self._options = folder / "data", [], FileOptions(**options)
        self.data.mkdir()
        self.files, self._followed, self.broken = None, self.data / single, []
        self.restart()

    def restart(self, marks=None):
        marks = marks or (self.files and self.files.marks)
        scratch = self.data.with_name("copies")
        self.files = GrowingFiles(self._followed, self._options, scratch, self.said.append, marks)

    def put(self, name, data, mode="ab"):
        with (self.data / name).open(mode) as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def write(self, *arguments):
        self.put(*arguments)
        return self.look()

    def move(self, old, new, pack=lambda data: data):
        self.put(new, pack((self.data / old).read_bytes()), "wb")
        (self.data / old).unlink()

    def look(self):
        taken = []

        def take(added):
            chunks = joined(added.table.name, [added.table]).chunks()
            taken.extend([x for chunk in chunks for x in Cells(chunk, "a").numbers()])
            self.broken += [(line.line, line.text) for line in added.broken]

        self.files.look(take)
        return taken


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(growing, "PATIENCE_SECONDS", 0)


def lines(numbers, form="{},x\n"):
    return "".join(map(form.format, numbers))


def table(numbers):
    return "a,b\n" + lines(numbers)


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


def test_a_file_that_is_refused_is_reported_once_left_alone_and_tried_again_when_mended(reader, impatient):
    good = table(range(3))
    reader.write("t.csv", good)
    assert reader.write("t.csv", "3,x\noops,x\n") == []
    assert reader.write("u.csv", table([9])) == [9]
    assert reader.write("t.csv", "5,x\n") == []
    (report,) = reader.said
    assert "data/t.csv, line 6, column 'a'" in report and "'oops'" in report and reader.files.stalled
    assert (reader.data / "t.csv").read_text() == good + "3,x\noops,x\n5,x\n"
    assert reader.write("t.csv", good + "3,x\n4,x\n5,x\n", "wb") == [3, 4, 5]
    assert not reader.files.stalled


def test_a_file_that_met_a_full_disk_is_tried_again_unchanged(reader, impatient):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    reader.put("t.csv", table(range(5)))
    resource.setrlimit(resource.RLIMIT_FSIZE, (4, limits[1]))
    try:
        taken = reader.look()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not taken and "keeps trying" in reader.said[0]
    assert reader.look() == list(range(5))


@pytest.mark.parametrize("restart", [False, True])
def test_renamed_and_rotated_files_are_not_counted_again(reader, restart):
    reader.write("log.csv", "a,b\n1,x\n")
    reader.move("log.csv", "old.csv")
    assert reader.write("log.csv", "a,b\n2,x\n") == [2]
    reader.move("old.csv", "older.csv")
    reader.move("log.csv", "old.csv")
    if restart:
        reader.restart()
    assert reader.write("old.csv", "3,x\n") == [3]
    assert reader.write("log.csv", "a,b\n4,x\n") == [4]
    reader.move("older.csv", "older.csv.gz", gzip.compress)
    assert reader.look() == [] and not reader.said and len(reader.files.marks) == 3


@pytest.mark.parametrize(
    ("single", "name", "pack"),
    [
        ("", "t.csv.1", bytes),
        ("", "t.csv-20240131.xz", lzma.compress),
        ("t.csv", "t.csv.2024-01-31_12.bz2", bz2.compress),
        ("t.csv", "t.csv.1.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("t.csv", "monday.csv", bytes),
    ],
)
def test_rows_written_just_before_a_rotation_are_found(tmp_path, single, name, pack):
    reader = Reader(tmp_path, single)
    if single:
        reader.put("t-2.csv", table([99]))
    assert reader.write("t.csv", table(range(3))) == [0, 1, 2]
    reader.put("t.csv", "3,x\n")
    reader.move("t.csv", name, pack)
    assert reader.write("t.csv", table([4])) == [3, 4] and not reader.said


def test_a_file_emptied_under_its_writer_needs_no_header_and_may_begin_with_a_hole(reader):
    reader.write("t.csv", table(range(3)))
    reader.move("t.csv", "t.csv.1")
    assert reader.write("t.csv", "\0" * 99 + lines([3, 4])) == [3, 4] and "no header" in reader.said[0]
    reader.move("t.csv", "t.csv.2.gz", gzip.compress)
    assert reader.look() == [] and not reader.broken


def test_a_copy_counts_once_whether_it_is_behind_or_ahead(reader):
    reader.write("t.csv", table(range(100)))
    assert reader.write("behind.csv", table(range(70))) == []
    assert reader.write("ahead.csv", table(range(120))) == list(range(100, 120))
    assert reader.write("t.csv", lines(range(100, 125))) == list(range(120, 125))
    assert reader.write("behind.csv", lines(range(70, 126))) == [125]
    assert "behind.csv repeats 70 rows of 'data/t.csv'" in reader.said[0]


def test_rows_are_known_in_another_format_in_a_join_and_in_a_moving_window(reader):
    reader.write("1.csv", table(range(40)))
    reader.write("2.csv", table(range(40, 80)))
    pq.write_table(pa.table({"a": np.arange(45.0) + 40, "b": ["x"] * 45}), reader.data / "2.parquet")
    assert reader.look() == list(range(80, 85))
    assert reader.write("all.csv", table([-1, *range(85)])) == [-1]
    assert reader.write("last.csv", table(range(60, 90))) == list(range(85, 90))
    assert reader.write("last.csv", table(range(70, 100)), "wb") == list(range(90, 100))


@pytest.mark.parametrize("edited", [0, 30, 57])
def test_an_edit_of_counted_rows_counts_none_again(reader, edited):
    reader.write("t.csv", table(range(60)))
    assert reader.write("t.csv", table(n for n in range(63) if n != edited), "wb") == [60, 61, 62]
    assert (edited == 57) == any("has changed" in text for text in reader.said)


def test_a_file_that_parts_from_counted_rows_is_refused(reader, impatient):
    reader.write("t.csv", table(range(100)))
    assert reader.write("u.csv", table([*range(40), *range(200, 300)])) == []
    assert "already counted" in reader.said[0]


def test_other_rows_under_an_old_name_count_and_are_remarked_on(reader):
    reader.write("t.csv", table([1, 2]))
    assert reader.write("t.csv", table([7, 2]), "wb") == [7, 2] and "other rows" in reader.said[0]


def test_rows_that_repeat_by_chance_all_count(reader):
    chance = np.random.default_rng(0)
    days = [[0, *chance.choice(3, 200, p=[0.9, 0.05, 0.05]).tolist()] for _ in range(6)]
    days = [[*chance.permutation(3).tolist() * 2, day, *rows] for day, rows in enumerate(days)]
    assert [reader.write(f"{day}.csv", table(rows)) for day, rows in enumerate(days)] == days


def test_a_first_row_that_another_file_shares_counts_once_others_follow_it(reader):
    reader.write("1.csv", table([1, 2, 3]))
    assert reader.write("2.csv", table([1])) == []
    assert reader.write("2.csv", lines([5])) == [1, 5]


def test_a_file_without_a_header_is_read_although_it_comes_first(reader):
    reader.put("b.csv", table([1, 2]))
    assert sorted(reader.write("a.csv", lines([3, 4]))) == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.1.gz"])
def test_a_rotation_while_a_file_is_read_loses_no_row(reader, monkeypatch, name):
    pack = gzip.compress if name.endswith("z") else bytes
    fingerprints = marks.Marks.fingerprints if name.endswith("z") else new_rows.overlap

    def rotating(*arguments, **keywords):
        monkeypatch.undo()
        reader.put(f"old-{name}", (reader.data / name).read_bytes())
        if name.endswith("z"):
            (reader.data / name).unlink()
        reader.put(name, pack(table(range(50, 90)).encode()), "wb")
        return fingerprints(*arguments, **keywords)

    reader.put(name, pack(table(range(10, 30)).encode()))
    monkeypatch.setattr(
        *((marks.Marks, "fingerprints") if name.endswith("z") else (new_rows, "overlap")), rotating
    )
    assert sorted(reader.look() + reader.look()) == [*range(10, 30), *range(50, 90)]


def test_a_fingerprint_has_one_size_and_does_not_depend_on_how_its_rows_arrived():
    chance = np.random.default_rng(0)
    hashes = chance.integers(2**63, size=20_000).astype(np.uint64)
    fingerprint = Fingerprint()
    for piece in np.split(hashes, np.sort(np.geomspace(1, len(hashes), 60).astype(int))):
        fingerprint = fingerprint.extended(piece, 0)
        assert (
            fingerprint == Fingerprint().extended(hashes[: fingerprint.rows], 0)
            and len(fingerprint.landmarks) <= 8 * LANDMARKS
        )


def test_only_so_many_files_that_are_gone_are_remembered(reader, monkeypatch):
    monkeypatch.setattr(marks, "REMEMBERED", 2)
    assert [reader.write("t.csv", table([n]), "wb") for n in range(5)] == [[n] for n in range(5)]
    assert len(reader.files.marks) == 3 and reader.write("back.csv", table([3])) == []


@pytest.mark.parametrize("then", ["t.csv", "t.csv.1.gz"])
def test_a_mark_of_format_1_still_knows_its_rows(reader, then):
    reader.write("t.csv", table(range(3)))
    reader.restart({name: replace(mark, fingerprint=None) for name, mark in reader.files.marks.items()})
    reader.put("t.csv", "3,x\n")
    if then != "t.csv":
        reader.move("t.csv", then, gzip.compress)
    assert reader.look() == [3] and reader.write("copy.csv", table(range(4))) == []


@pytest.mark.parametrize("bad", [b"7", b"7,x,y", b'7,"x', b"7,\xff", b"\0\0,x"])
@pytest.mark.parametrize("first", [False, True])
def test_a_broken_line_costs_that_line_and_is_reported_once(reader, bad, first):
    reader.put("t.csv", table([0]))
    taken = [] if first else reader.look()
    assert taken + reader.write("t.csv", bad + b'\n1,x\na,b\n2,"y,\nz"\n') == [0, 1, 2]
    reader.move("t.csv", "t.csv.gz", gzip.compress)
    assert reader.look() == [] and [line for line, _ in reader.broken] == [3]


def test_a_first_row_that_is_too_long_is_no_row_name(reader):
    assert reader.write("t.csv", b"a,b\n7,x,y\n1,x\n2,\xff\n3,x\n") == [1, 3]
    assert [line for line, _ in reader.broken] == [2, 4]


@pytest.mark.parametrize("title", [b"", b"Ward 3\n"])
def test_a_header_in_another_encoding_is_not_set_aside(reader, impatient, title):
    assert reader.write("t.csv", title + b"a,\xe9,c\nx,y,z\nu,v,w\n") == []
    assert "the text is not utf-8" in reader.said[0] and not reader.broken


def test_the_row_that_a_restarted_writer_joins_to_a_torn_one_is_cut_loose(reader):
    reader.write("t.csv", table(range(20)) + "20,")
    reader.restart()
    assert reader.write("t.csv", lines(range(21, 50))) == list(range(21, 50))
    assert reader.broken == [(22, "20,")]
    reader.put("t.csv", "50,")
    reader.move("t.csv", "t.csv.gz", gzip.compress)
    assert reader.look() == [] and len(reader.broken) == 1


def test_a_compressed_file_that_is_new_needs_no_last_line_end(reader):
    assert reader.write("t.csv.gz", gzip.compress(b"a,b\n1,x\n2,x")) == [1, 2]


@pytest.mark.parametrize(
    ("values", "torn"), [(list(range(100, 140)), "13"), ([n / 8 for n in range(-20, 20)], "1")]
)
def test_a_row_torn_in_its_first_cell_is_set_aside_with_the_next(reader, values, torn):
    reader.write("t.csv", table(values[:30]) + torn)
    reader.restart()
    assert reader.write("t.csv", lines(values[30:])) == values[31:]
    assert reader.broken == [(32, f"{torn}{values[30]},x")]
    reader.put("t.csv", lines([7]))
    reader.move("t.csv", "t.csv.gz", gzip.compress)
    assert reader.look() == [7] and len(reader.broken) == 1 and not reader.said


def test_a_slow_write_within_a_first_cell_is_no_tear(reader):
    values = np.random.default_rng(0).normal(0, 30, 130).round(2).tolist()
    taken = reader.write("t.csv", table(values[:100]))
    for number, line in enumerate(lines(values[100:]).splitlines(keepends=True)):
        taken += reader.write("t.csv", line[: 1 + number % 3]) + reader.write("t.csv", line[1 + number % 3 :])
    assert taken == values and not reader.broken


@pytest.mark.parametrize("piece", [range(403, 406), range(403, 430), range(900, 100, -7)])
def test_an_extract_of_a_counted_file_is_refused_until_it_holds_new_rows(reader, impatient, piece):
    reader.write("t.csv", table(range(1000)))
    reader.restart()
    assert reader.write("u.csv", table(piece).replace("\n", "\r\n")) == []
    assert "data/u.csv repeats rows of data/t.csv" in reader.said[0]
    assert reader.write("u.csv", table(range(1000, 1005)), "wb") == list(range(1000, 1005))


def test_small_files_of_rows_that_recur_by_nature_are_no_extracts(reader):
    reader.write("t.csv", table(np.random.default_rng(0).choice(50, 300)))
    assert reader.write("u.csv", table([4, 9, 2, 7])) == [4, 9, 2, 7]


@pytest.mark.parametrize("first", ["\r\n", "\n"], ids=["as written", "as format 2 knew them"])
def test_rows_with_line_ends_in_cells_count_once_beside_a_broken_line(reader, first):
    def notes(numbers, end):
        return lines(numbers, f'{{}},"see{end}below"\n')

    assert reader.write("t.csv", "a,b\n" + notes(range(40), first)) == list(range(40))
    assert reader.write("t.csv", "1,2,3\n" + notes(range(40, 45), "\r\n")) == list(range(40, 45))
    reader.move("t.csv", "t.csv.gz", lambda data: gzip.compress(data.replace(b"see\n", b"see\r\n")))
    assert reader.look() == [] and not reader.said
