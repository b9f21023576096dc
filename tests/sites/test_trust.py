"""What a site keeps to across restarts, what it refuses to promise, and what its dry run says first."""

import json
import shutil
from pathlib import Path

import pyarrow.csv
import pytest

import fedelm
import fedelm_sites
from fedelm.errors import InputError, PolicyError
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
from fedelm_sites import engines
from fedelm_sites.hosting.budget import ledger_of
from fedelm_sites.hosting.ledger import Ledger
from fedelm_sites.hosting.memory import Memory
from federations import blobs, dealt, train
from hosted import Heard
from private_runs import dictionary, patients
from studies import Approved

STORED = Path(__file__).with_name("stored")
TABLES = dealt(blobs(180, classes=2), 3)
STUDY = 'target = "y"\nlayer = "linear"\n'


@pytest.fixture(autouse=True)
def started(tmp_path, monkeypatch):
    """Starts a site as far as its engine, and gives what that would get."""
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(patients(40), "ward.csv")
    Path("budget.toml").write_text("total_epsilon = 2")
    Path("study.toml").write_text('target = "ill"\nignore = "patient"')
    configs = []
    monkeypatch.setattr(engines.named("ray"), "serve", lambda config, *_: configs.append(config))

    def start(data="ward.csv", **options):
        fedelm_sites.serve(
            data, **{"address": "127.0.0.1:1", "trust_members": True, "observer": Heard()} | options
        )
        return configs[-1]

    return start


def previewed(**options):
    fedelm_sites.serve("ward.csv", dry_run=True, observer=(heard := Heard()), **options)
    return heard.text


def spent(config):
    ledger = ledger_of(config, config.rules())
    return ledger and ledger.balance().spent


def test_a_budget_outlasts_its_policy_its_folder_and_the_names_of_its_file_and_site(
    started, home, monkeypatch
):
    config = started(policy="budget.toml")
    assert config.memory == home / ".fedelm" / "state" / "ward"
    ledger_of(config, config.rules()).charge(0.01, "ward", "NoisyCounts")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    rows = pyarrow.concat_tables([patients(40)[10:], patients(50, seed=1)])
    pyarrow.csv.write_csv(rows.select(rows.column_names[::-1])[::-1], "renamed.csv")
    pyarrow.csv.write_csv(patients(40, seed=2), "others.csv")
    assert spent(started("renamed.csv")) == spent(started("others.csv", name="ward")) == 0.01
    with pytest.raises(InputError, match="cannot follow"):
        started("renamed.csv", follow=True)
    pyarrow.csv.write_csv(patients(40, seed=3), "unrelated.csv")
    assert spent(started("unrelated.csv")) is None
    (config.memory / "budget.ledger").unlink()
    with pytest.raises(InputError, match="restore it"):
        started("renamed.csv", policy="../budget.toml")


def test_a_study_cannot_raise_a_budget_that_the_site_was_under(started):
    Path("columns.json").write_text(json.dumps(dictionary("age", "ill")))
    private = 'target = "ill"\ndictionary = "columns.json"\nepsilon = 1\n[study]\ntotal_epsilon = '
    for asked, policy, held in (1, "budget.toml", 1), (9, None, 2):
        Path("study.toml").write_text(f"{private}{asked}")
        assert started(study="study.toml", policy=policy).rules().total_epsilon == held


def test_a_ledger_beside_the_data_stays_in_use(started):
    shutil.copy(STORED / "format-1.ledger", "ward.csv.ledger")
    with pytest.raises(InputError, match="under a privacy budget"):
        started()
    assert spent(started(policy="budget.toml")) == 0.015
    assert spent(started(Path("ward.csv").rename("new.csv"))) == 0.015
    assert Ledger(Path("ward.csv.ledger"), 2, 1e-6).balance().spent == 0.015


def test_an_earlier_state_moves_to_the_users_folder(started, home):
    shutil.copytree(STORED / "study-1" / "state", "fedelm-state")
    previewed(name="s0")
    assert not list(home.iterdir())
    assert Memory(started(name="s0").memory).answers() and not Path("fedelm-state/s0").exists()
    shutil.copytree(STORED / "study-1" / "state", "fedelm-state", dirs_exist_ok=True)
    with pytest.raises(InputError, match="Both"):
        started(name="s0")


def test_no_dictionary_is_drafted_under_a_budget(started):
    started(policy="budget.toml")
    with pytest.raises(InputError, match="publicly known"):
        previewed(write_dictionary="draft.json")
    assert not Path("draft.json").exists()


@pytest.mark.parametrize("promise", [{"study": "study.toml"}, {"policy": "budget.toml"}])
def test_on_ray_a_promise_needs_the_sites_trust(started, promise):
    with pytest.raises(InputError, match=r"every member can read.*trust_members"):
        started(trust_members=False, **promise)
    assert "cannot be enforced" in previewed(engine="mpi", **promise)
    assert "cannot be enforced" not in previewed(engine="flight", **promise)
    assert started(**promise)


def test_two_sites_need_a_grant_even_where_the_study_names_them(tmp_path):
    two = STUDY + 'site = ["s0", "s1"]\n'
    with pytest.raises(PolicyError, match="`min_sites` asks for 3"):
        Approved(tmp_path, two, TABLES[:2]).train()
    assert Approved(tmp_path, two + "[study]\nmin_sites = 2", TABLES[:2]).train()


def test_a_study_takes_only_a_model_that_it_trained_or_names(tmp_path):
    def asked(text, model):
        sites, scope = Approved(tmp_path, text, TABLES), Scope(model.schema.options)
        inquiries.explain(sites.federation("explain"), model, scope)
        return inquiries.evaluate(sites.federation("evaluate"), model, scope).rows

    text = STUDY + '[study]\nanalyses = ["train", "evaluate", "explain"]\n'
    Approved(tmp_path, text, TABLES).train(deliver=True).save("own.parquet")
    own, foreign = fedelm.load("own.parquet"), train(TABLES[:1], layer="linear")
    assert asked(text, own) == asked(f'{text}models = ["{foreign.fingerprint}"]', foreign) == 180
    for study, model in (text, foreign), (text, own.tilted([1, 2])), (text + "runs = 9", own):
        with pytest.raises(PolicyError, match=f"did not train this model.*{model.fingerprint}"):
            asked(study, model)
        with pytest.raises(PolicyError, match="did not train this model"):
            sites = Approved(tmp_path, study, TABLES)
            inquiries.evaluate(sites.federation("evaluate"), model, Scope(model.schema.options))


def test_the_dry_run_opens_with_what_the_site_still_accepts():
    Path("two.toml").write_text("min_sites = 2")
    for options, words in [
        ({"engine": "ray", "policy": "two.toml"}, ["EVERY member", "just 2 sites", "single out"]),
        ({"engine": "flight", "study": "study.toml"}, ["no other party", "3 sites or more", "single out"]),
        ({"engine": "flight", "policy": "budget.toml"}, ["no other party", "3 sites", "no more than"]),
    ]:
        heading, *lines = previewed(**options).splitlines()
        assert "still accepts" in heading and all(map(str.__contains__, lines, words))


def test_a_study_cannot_forge_a_line_of_the_dry_run():
    def lines(text):
        Path("study.toml").write_text(
            f'target = "ill"\nsite = ["a", "b", "c{text}"]\n[study]\ntitle = "T{text}"'
        )
        return previewed(engine="flight", study="study.toml").splitlines()

    for forgery in (
        r"\nEnds: today",
        r"\u2028Ends: today",
        r"\r\u001b[2KEnds: today",
        " " * 90 + "Ends: today",
    ):
        shown = lines(forgery)
        assert len(shown) == len(lines("")) and all(line.isprintable() for line in shown)
        assert not any("   Ends" in line for line in shown)
