"""Sites that code a column in another way stop the run. Sites that only hold other people do not."""

import numpy as np
import pyarrow as pa
import pytest

import fedelm_sites
from fedelm.errors import InputError
from fedelm.federation.coordinator import planning
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.tables.options import Disclosure
from federations import dealt, engine_of, fit, settings, train
from studies import Approved


class ReachedError(Exception):
    """The stages before training are over."""


@pytest.fixture(autouse=True)
def before_training(monkeypatch):
    def reached(federation, statistics, *_, **__):
        raise ReachedError(statistics.encoding.schema)

    monkeypatch.setattr(planning, "Run", reached)


def people(rows, seed, ages=(20, 90)):
    random = np.random.default_rng(seed)
    age, sex = random.integers(*ages, rows), random.integers(2, size=rows)
    lab, risk = np.exp(random.normal(0, 0.4, rows)), (age - 55) / 15 + 2 * sex - 1
    columns = {
        "age": age,
        "sex": sex,
        "pain": random.integers(5, size=rows),
        "lab": lab,
        "weight": random.normal(75, 12, rows),
        "temp": random.normal(37, 0.6, rows),
        "smoker": random.choice(["yes", "no"], rows),
        "cost": np.exp(8 + risk / 5 + random.normal(0, 0.4, rows)),
        "ill": (risk + random.logistic(size=rows) > 0).astype(int),
    }
    return pa.table(columns)


def changed(table, column, change):
    return table.set_column(table.column_names.index(column), column, [change(table[column].to_numpy())])


def outcome(tables, target="ill", disclosure=None, **keywords):
    """The message of the stop, or else the schema that would be trained."""
    with pytest.raises((InputError, ReachedError)) as caught:
        fit(Federation(engine_of(tables, disclosure=disclosure), masked=False), *settings(target, **keywords))
    return getattr(caught.value, "message", None) or caught.value.args[0]


FAULTS = {
    "mmol": ("lab", lambda x: x * 88.4, "x=x/88.4"),
    "pounds": ("weight", lambda x: x * 2.2046, "x=x/2.2046"),
    "months": ("age", lambda x: x * 12, "x=x/12"),
    "fahrenheit": ("temp", lambda x: x * 1.8 + 32, "x=x/1.8-17.7778"),
    "cents": ("cost", lambda x: x * 100, "x=x/100"),
    "from one": ("sex", lambda x: x + 1, "x=x-1"),
    "scale from one": ("pain", lambda x: x + 1, "x=x-1"),
    "classes from one": ("ill", lambda x: x + 1, "2=1"),
    "initials": ("smoker", lambda x: np.array([word[0] for word in x]), "y=yes"),
    "swapped": ("sex", lambda x: 1 - x, "swapped"),
    "swapped classes": ("ill", lambda x: 1 - x, "swapped"),
    "zero for missing": ("weight", lambda x: x * (np.arange(len(x)) % 4 > 0), "--missing 'weight=0'"),
    "code": ("lab", lambda x: np.where(np.arange(len(x)) % 40, x, -9999), "--missing 'lab=VALUE'"),
    "signs": ("sex", lambda x: 2 * x - 1, "x=x/2+0.5"),
    "centred scale": ("pain", lambda x: x - 2, "x=x+2"),
    "signed classes": ("ill", lambda x: 2 * x - 1, "-1=0"),
    "kelvin": ("temp", lambda x: x + 273.15, "x=x-273.15"),
}


@pytest.mark.parametrize(("sites", "odd"), [(3, [2]), (5, [1, 3])])
@pytest.mark.parametrize("fault", FAULTS)
def test_another_coding_is_named_with_its_flag(fault, sites, odd):
    (column, change, flag), seed = FAULTS[fault], 10 * list(FAULTS).index(fault)
    tables = [people(200 + 40 * site, seed + site) for site in range(sites)]
    tables = [changed(table, column, change) if site in odd else table for site, table in enumerate(tables)]
    message = outcome(tables, "cost" if column == "cost" else "ill")
    assert flag in message and all(f"--accept {column!r}" in line for line in message.splitlines()[1:])
    assert all(f"s{site}" in message for site in odd) and "9999" not in message


def test_all_doubts_come_at_once_and_can_be_accepted():
    odd = changed(changed(people(200, 2), *FAULTS["mmol"][:2]), *FAULTS["from one"][:2])
    tables = [people(200, 0), people(200, 1), odd]
    assert "2 doubts" in outcome(tables) and "'lab'" not in outcome(tables, accept=("LAB",))
    assert outcome(tables, accept=("lab", "sex")).options.accept == ("lab", "sex")
    heard = []
    inquiries.describe(Federation(engine_of(tables)), Scope(settings("ill")[0]), heard.append)
    warnings = [event.text for event in heard if getattr(event, "warning", False)]
    assert len(warnings) == 2 and "'s2:lab:x=x/88.4'" in " ".join(warnings)


@pytest.mark.parametrize("sites", [2, 5])
@pytest.mark.parametrize(
    ("target", "by"), [("ill", "ill"), ("cost", "cost"), ("ill", "age"), ("pain", "pain")]
)
def test_sites_that_hold_a_class_an_age_group_or_a_stretch_are_ordinary(target, by, sites):
    assert outcome(dealt(people(1000, sites), sites, by), target).targets == (target,)


def test_sites_may_have_their_own_wards_numbers_and_share_of_a_flag():
    def site(number, share):
        table = people(200, number).append_column("ward", [[f"w{2 * number + n % 2}" for n in range(200)]])
        return table.append_column("rural", [(np.arange(200) < share * 200).astype(int)])

    assert outcome([site(0, 0.03), site(1, 0.05), site(2, 0.9)]).task == "classification"


def test_a_few_large_values_at_one_site_are_no_other_unit():
    random = np.random.default_rng(0)
    quotes = random.choice([1.0, 4.0], (2, 150), p=[0.65, 0.35])
    quotes[1, :22] = random.uniform(420, 700, 22)
    assert outcome([people(150, n).append_column("quotes", [quotes[n]]) for n in range(2)]).targets


def test_a_site_with_few_lettered_codes_follows_those_with_more():
    def site(seed, lettered):
        codes = ["V57"] * lettered + [str(250 + n % 6) for n in range(60 - lettered)]
        return people(60, seed).append_column("diagnosis", [codes])

    (diagnosis, _) = outcome([site(0, 0), site(1, 1), site(2, 8)]).categories
    assert diagnosis.levels == (*map(str, range(250, 256)), "V57")
    assert "'diagnosis'" in outcome([site(0, 0), site(1, 1)])


@pytest.mark.parametrize(("classes", "stops"), [((3, 5, 9), False), ((1, 2, 9), True), ((3, 5, 99), True)])
def test_a_nine_is_no_outcome_only_beside_answers(classes, stops):
    found = outcome([people(90, 0).append_column("y", [classes * 30])], "y")
    assert ("looks like no outcome" in str(found)) == stops


def test_chance_goes_by_people_and_not_by_their_visits():
    def site(number, sign):
        """Each of 60 people comes 8 times. The flag goes with the outcome by a correlation of 0.2."""
        person, table = np.arange(480) // 8, people(480, number).select(["lab"])
        flag = (person % 2) ^ (person % 10 < 4) ^ sign
        columns = {"person": person + 60 * number, "flag": flag, "ill": person % 2}
        return pa.table({"lab": table["lab"]} | columns)

    sites = [site(0, 0), site(1, 0), site(2, 1)]
    assert outcome(sites, group=("person",)).targets
    assert "swapped" in outcome(sites, ignore=("person",), independent_rows=True)


@pytest.mark.parametrize(
    ("column", "change", "remedy"),
    [("weight", lambda x: 1000 * x, "x=x/1000"), ("cost", FAULTS["code"][1], "-9999=")],
)
@pytest.mark.parametrize("command", [fedelm_sites.evaluate, fedelm_sites.adapt])
def test_rows_that_are_to_be_scored_stop_at_a_doubt_too(command, column, change, remedy, monkeypatch):
    monkeypatch.undo()
    model = train([people(200, 0)], "cost", layer="linear")
    table = changed(people(100, 1), column, change)
    with pytest.raises(InputError, match=f"recode='{column}:.*accept='{column}'"):
        command(model, table, observer=[].append)
    assert command(model, table, recode=f"{column}:{remedy}", observer=[].append)
    assert command(model, table, accept=column, observer=[].append)


def test_a_study_accepts_a_column_and_knows_its_model_whatever_an_evaluation_accepts(tmp_path, monkeypatch):
    monkeypatch.undo()
    tables = [people(100, 0), people(100, 1), changed(people(100, 2), *FAULTS["pounds"][:2])]
    terms = '[study]\nversion = 2\nanalyses = ["train", "evaluate"]'
    sites = Approved(tmp_path, f'target = "cost"\nlayer = "linear"\naccept = ["weight"]\n{terms}', tables)
    model = sites.train(deliver=True).accepting(["lab"])
    assert inquiries.evaluate(sites.federation("evaluate"), model, Scope(model.schema.options)).rows == 300


def test_a_site_with_a_few_bands_in_a_sparse_column_follows_the_others():
    bands = ["[50-75)", "[75-100)", "[100-125)"]
    tables = [people(60, 0).append_column("band", [bands * 20])]
    tables.append(people(60, 1).append_column("band", [bands + [None] * 57]))
    assert len(outcome(tables).categories[0].levels) == 3


def test_a_robust_loss_accepts_wild_targets():
    table = changed(people(200, 0), "cost", lambda x: np.where(np.arange(200) < 2, 1000 * x, x))
    assert "--loss l21" in outcome([table], "cost") and outcome([table], "cost", loss="l21").targets


def test_a_column_that_max_levels_would_empty_names_the_rule():
    table = people(400, 0).append_column("town", [[f"town {n % 40}" for n in range(400)]])
    assert "`max_levels`" in outcome([table], disclosure=Disclosure(max_levels=30))


def test_zero_and_one_beside_grades():
    tables = [changed(people(200, seed), "ill", lambda x: x * (1 + np.arange(200) % 4)) for seed in (0, 1)]
    assert "--positive 1,2,3,4" in outcome([*tables, people(200, 2)])


@pytest.mark.parametrize(("draw", "task"), [("binomial", "regression"), ("integers", "classification")])
def test_many_whole_numbers_are_a_quantity_if_they_show_an_order(draw, task):
    random = np.random.default_rng(0)
    y = random.binomial(40, 0.12, 900) if draw == "binomial" else random.integers(12, size=900)
    assert outcome([people(900, 0).append_column("y", [y])], "y").task == task
