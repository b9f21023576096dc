import msgspec
import pyarrow as pa
import pyarrow.csv
import pytest

from fedelm.errors import InputError, PolicyError
from fedelm.tables.description import Description
from fedelm.tables.inference.survey import survey
from fedelm.tables.limits import MAX_CLASSES, MAX_LEVELS
from fedelm.tables.options import ColumnOptions, Disclosure
from fedelm.tables.readers.sources import open_source

Y = ColumnOptions(target=("y",))


def table(rows=200, **columns):
    base = {"x": [n / 4 for n in range(rows)], "y": [n % 2 for n in range(rows)]}
    return pa.table(base | {name: [make(n) for n in range(rows)] for name, make in columns.items()})


@pytest.fixture
def saved(tmp_path):
    def run(data):
        pyarrow.csv.write_csv(data, tmp_path / "site.csv")
        return tmp_path / "site.csv"

    return run


@pytest.mark.parametrize("rows", [2, 8, 200])
@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("code", lambda n: f"secret{n}", "identifier"),
        ("patientID", lambda n: f"secret{n // 5}", "identifier"),
        ("Last name", lambda n: f"secret{n % 3}", "identifier"),
        ("notes", lambda n: "none" if n % 4 else f"told secret {n} to the nurse", "free text"),
    ],
)
def test_identifiers_and_free_text_are_left_out_and_never_travel(load, rows, name, make, reason):
    loaded = load(table(rows, **{name: make}))
    assert reason in loaded.left_out[name]
    assert "secret" not in repr(loaded.descriptions) + repr(loaded.schema)


def test_categorical_keeps_what_looks_like_an_identifier(load):
    loaded = load(table(30, id=lambda n: f"p{n}"), categorical=("ID",))
    assert len(loaded.schema.categories[0].levels) == 30


@pytest.mark.parametrize("name", ["No", "Unnamed: 0", "#", "row_id", "sample_code_number"])
def test_counters_are_left_out_of_files_but_not_of_frames(load, saved, name):
    data = table(**{name: lambda n: max(n, 5)})
    assert name in load(saved(data)).left_out
    assert load(data).kinds[name] == "number"


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("year", lambda n: 1800 + n),
        ("age", int),
        ("lipid", int),
        ("NO", lambda n: n % 50),
        ("index", lambda n: n / 2),
        ("has_id", lambda n: n % 2),
        ("telephone", lambda n: ["yes", "no"][n % 2]),
    ],
)
def test_real_features_survive(load, saved, name, make):
    assert name in load(saved(table(**{name: make}))).kinds


def test_a_numeric_target_is_named_only_for_classification():
    found = survey(open_source(table(y=lambda n: 7771 + n % 3)), Y)
    assert found.rows == 200
    assert "777" not in repr(found.describe(None)) + repr(found.describe("regression"))
    assert found.describe("classification").columns[1].levels == ("7771", "7772", "7773")


def test_a_description_crosses_the_wire_and_does_not_grow_with_the_rows():
    columns = {"ward": lambda n: "ab"[n % 2], "code": lambda n: f"p{n}", "at": lambda n: "2024-01-01"}
    small, large = (
        survey(open_source(table(n, **columns)), Y).describe("classification") for n in (200, 2000)
    )
    assert small == large == msgspec.msgpack.decode(msgspec.msgpack.encode(small), type=Description)


def test_rare_levels_and_classes_are_not_named(load):
    def rare(n):
        return "secret" if n < 2 else ["a", "A", "b"][n % 3]

    loaded = load(table(ward=rare, y=rare), disclosure=Disclosure(min_level_count=3))
    assert "secret" not in repr(loaded.descriptions)
    assert loaded.rows.levels[:4, 0].tolist() == [2, 2, 1, 0]
    assert loaded.rows.targets[:4, 0].tolist() == [-1, -1, 1, 0]


def test_a_column_over_the_cap_names_nothing_even_if_it_is_categorical(load):
    data = table(ward=lambda n: f"secret{n % 5}")
    loaded = load(data, categorical=("ward",), disclosure=Disclosure(max_levels=4))
    assert "secret" not in repr(loaded.descriptions)
    assert "ward" in loaded.left_out


def test_columns_outside_the_rule_are_neither_described_nor_usable(load):
    data, rule = table(secret=lambda n: n), Disclosure(columns=("X", "y"))
    assert "secret" not in repr(load(data, disclosure=rule).descriptions)
    for options in ({"target": ("secret",)}, {"weight": "secret"}, {"group": ("secret",)}):
        with pytest.raises(PolicyError, match="`columns`"):
            load(data, disclosure=rule, **options)


def test_a_preview_reports_bad_cells_without_failing():
    source = open_source(table(dose=lambda n: str(n or "unknown")))
    preview = survey(source, ColumnOptions(target=())).describe(None)
    kinds = {column.name: column.kind for column in preview.columns}
    assert kinds == {"dose": "mixed", "x": "number", "y": "number"}


def test_an_ignored_column_is_not_checked(load):
    assert "dose" in load(table(dose=lambda n: str(n or "unknown")), ignore=("Dose",)).left_out


def test_a_stray_word_in_a_numeric_target(load):
    data = table(y=lambda n: str(n % 2) if n else "unknown")
    with pytest.raises(InputError, match="row 1, column 'y'"):
        load(data)
    assert load(data, missing=("y=unknown",)).schema.classes == ("0", "1")
    assert load(data, task="classification").schema.classes == ("0", "1", "unknown")


def test_a_missing_target_gets_a_suggestion(load):
    with pytest.raises(InputError, match=r"no column 'outcom'.*Did you mean 'Outcome'"):
        load(table(Outcome=int), target=("outcom",))


def test_limits(load):
    with pytest.raises(InputError, match=f"{MAX_LEVELS:,} levels"):
        load(table(MAX_LEVELS + 1), categorical=("x",))
    with pytest.raises(InputError, match=f"{MAX_CLASSES:,} classes"):
        load(table(MAX_CLASSES + 1, y=int), task="classification")
    with pytest.raises(InputError, match="a label of its own"):
        load(table(y=lambda n: f"name{n}"))


@pytest.mark.parametrize("weight", [-1.0, None])
def test_a_bad_weight(weight):
    source = open_source(table(w=lambda n: weight if n == 4 else 1.0))
    with pytest.raises(InputError, match="row 5, column 'w': a weight"):
        survey(source, ColumnOptions(target=("y",), weight="w"))


def test_progress(small_batches):
    heard = []
    survey(open_source(table(600)), Y, on_rows=heard.append)
    assert heard == [256, 512, 600]
