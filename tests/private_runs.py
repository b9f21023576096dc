"""Tables with their dictionaries, and private runs on them."""

import numpy as np
import pyarrow as pa
from scipy.special import expit

from fedelm.events import ignore
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.private import training
from fedelm.federation.coordinator.private.spending import Spender
from fedelm.model.private import PrivacyOptions
from fedelm.tables.dictionary import read_dictionary
from fedelm.tables.options import ColumnOptions
from fedelm.tables.private.declared import declared_schema

WARDS = ["east", "north", "west"]
FIELDS = {
    "age": {"type": "number", "constraints": {"minimum": 0, "maximum": 110}},
    "ward": {"type": "string", "constraints": {"enum": WARDS}},
    "seen": {"type": "date", "constraints": {"minimum": "2020-01-01", "maximum": "2025-01-01"}},
    "ill": {"type": "boolean"},
    "frail": {"type": "boolean"},
    "grade": {"type": "string", "constraints": {"enum": ["a", "b", "c"]}},
    "cost": {"type": "number", "constraints": {"minimum": 0, "maximum": 1000}},
}
TARGETS = [("ill",), ("grade",), ("cost",), ("ill", "frail")]


def dictionary(*names):
    return {"fields": [{"name": name, **FIELDS[name]} for name in names]}


def risk(table):
    return expit((table["age"].to_numpy() - 60) / 12 + (table["ward"].to_numpy() == "east"))


def patients(rows, seed=0):
    random = np.random.default_rng(seed)
    age, ward = random.normal(55, 15, rows).clip(0, 110).round(1), random.choice(WARDS, rows)
    seen = np.datetime64("2021-01-01") + random.integers(1000, size=rows)
    table = pa.table({"age": age, "ward": ward, "seen": seen.astype(str)})
    grades = (np.outer(age - 55, [-0.1, 0, 0.1]) + random.gumbel(size=(rows, 3))).argmax(axis=1)
    outcomes = {
        "ill": 1 * (random.random(rows) < risk(table)),
        "frail": 1 * (random.normal(70, 10, rows) < age),
        "grade": np.array(list("abc"))[grades],
        "cost": (200 + age**2 / 30 + 40 * (ward == "west") + random.normal(0, 20, rows)).round(2),
        "patient": [f"p{number}" for number in range(rows)],
    }
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | outcomes)


def schema_of(targets=("ill",), features=("age", "ward"), **options):
    known = read_dictionary(dictionary(*features, *targets))
    return declared_schema(ColumnOptions(target=targets, dictionary=known, **options))


def spender_of(engine, schema, unit=(), masked=True, **privacy):
    return Spender(
        Federation(engine, masked=masked), schema, unit, PrivacyOptions(**{"epsilon": 1} | privacy)
    )


def train(engine, schema, **options):
    return training.fit(spender_of(engine, schema, **options), ignore)
