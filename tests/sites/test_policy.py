from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import fedelm_sites
from fedelm.errors import InputError, PolicyError
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import PROTOCOL
from fedelm.federation.protocol.columns import SumColumns
from fedelm.federation.protocol.opening import Hello
from fedelm.federation.protocol.rounds import Prepare
from fedelm.federation.protocol.scoring import Deliver, Score
from fedelm.optim.folds import Folds
from fedelm_sites.engines.lazy_host import LazyHost
from fedelm_sites.hosting.policy import Policy, read_policy
from federations import blobs, dealt, evaluate, table_of, train
from hosted import WITHHELD_BY_VERSION_1, Heard, Hosted, config_of

UNMASKED = "require_masking = false"
TABLES = dealt(blobs(600), 2)
WIDE = dealt(table_of(np.random.default_rng(0).normal(size=(60, 21)), y=np.arange(60) % 2), 2)


def with_column(table, name, values):
    return table.append_column(name, pa.array(np.resize(values, len(table))))


def test_a_file_sets_some_rules_and_the_rest_keep_their_defaults(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_bytes('version = 1\r\nmin_rows = 50\r\ncolumns = ["Âge", "y"]\r\n'.encode("utf-8-sig"))
    policy = read_policy(path, Policy(min_sites=3))
    assert policy == Policy(min_rows=50, min_sites=3, columns=("Âge", "y"), **WITHHELD_BY_VERSION_1)
    path.write_text("\n".join(policy.as_toml()), encoding="utf-8")
    assert read_policy(path, Policy()) == policy


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("min_row = 5", "Did you mean 'min_rows'"),
        ("[policy]\nmin_rows = 5", "The rules are"),
        ('allow_gram = "no"', "bool.*allow_gram"),
        ("min_rows = true", "int.*min_rows"),
        ("max_levels = 0", "max_levels must be at least 1"),
        ('columns = "age"', "columns"),
        ("columns = []", "lists no columns"),
        ("version = 99", "upgrade"),
        ("min_rows: 5", "not TOML.*line 1"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, cause):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_policy(tmp_path / "rules.toml", Policy())


@pytest.mark.parametrize(
    ("rule", "tables", "run", "strict", "loose"),
    [
        ("min_rows", [blobs(9), blobs(200, seed=1)], {}, "", "min_rows = 9"),
        ("allow_gram", TABLES, {"curvature": "gram"}, "", "allow_gram = true"),
        ("allow_relevance", WIDE, {}, "allow_relevance = false", ""),
        ("require_masking", TABLES, {"masked": False}, "", UNMASKED),
        ("min_sites", TABLES[:1], {}, "", f"min_sites = 1\n{UNMASKED}"),
        ("require_masking", TABLES[:1], {}, "min_sites = 1", f"min_sites = 1\n{UNMASKED}"),
        ("min_sites", TABLES, {}, "min_sites = 3", ""),
        ("max_layer_size", TABLES, {}, "max_layer_size = 19", "max_layer_size = 20"),
        ("max_exchanges", TABLES, {}, "max_exchanges = 8", ""),
        ("columns", TABLES, {}, 'columns = ["x0"]', 'columns = ["X0", "y"]'),
        ("min_rows", TABLES, {"masked": False, "holdout": 0.02}, UNMASKED, f"{UNMASKED}\nmin_rows = 1"),
        ("min_rows", dealt(blobs(60), 2), {"masked": False}, UNMASKED, f"{UNMASKED}\nmin_rows = 1"),
    ],
)
def test_a_refusal_names_its_rule_at_both_ends(tmp_path, caplog, rule, tables, run, strict, loose):
    others = f"{UNMASKED}\nallow_gram = true\nmin_rows = 1"
    with pytest.raises(PolicyError, match=f"Site s0: The site's rule `{rule}`"):
        Hosted(tmp_path, tables, strict, others).train(**run)
    assert f"rule `{rule}`" in caplog.text
    assert Hosted(tmp_path, tables, loose, others).train(**run).summary.converged


def test_masking_lets_a_site_have_small_folds(tmp_path):
    assert Hosted(tmp_path, dealt(blobs(60, classes=2), 2)).train(holdout=0.2).summary.holdout.rows < 20


def test_rows_without_a_target_do_not_count(tmp_path):
    table = blobs(50)
    sparse = table.set_column(4, "y", pa.array([0, 1] * 4 + [None] * 42))
    with pytest.raises(PolicyError, match="`min_rows`"):
        Hosted(tmp_path, [sparse, table]).train()


def test_rows_of_weight_zero_do_not_count(tmp_path):
    def sites(rows):
        few = with_column(blobs(50), "w", [1.0] * rows + [0.0] * (50 - rows))
        return Hosted(tmp_path, [few, with_column(blobs(), "w", [1.0])])

    with pytest.raises(PolicyError, match="`min_rows`"):
        sites(9).train(weight="w")
    assert sites(10).train(weight="w").summary.converged


def test_a_small_site_describes_nothing(tmp_path):
    sites = Hosted(tmp_path, [blobs(9).rename_columns(["secret", "x1", "x2", "x3", "y"]), blobs()])
    with pytest.raises(PolicyError):
        sites.train()
    assert b"secret" not in sites.tap.traffic


def test_the_cap_on_exchanges_is_for_each_run(tmp_path):
    rounds = Hosted(tmp_path, TABLES).train().summary.rounds
    sites = Hosted(tmp_path, TABLES, f"version = 3\nmax_exchanges = {rounds}")
    assert sites.train().summary.rounds == sites.train().summary.rounds == rounds


def test_the_users_own_files_have_no_rules(tmp_path):
    assert Hosted(tmp_path, [blobs(9, classes=2)], served=False).train(curvature="gram").summary.converged


def test_a_site_asks_for_three_sites_unless_the_file_says_otherwise(tmp_path):
    for rules, least in (None, 3), ("min_sites = 2", 2):
        assert config_of(tmp_path, "a", blobs(), rules, defaults=Policy()).rules().min_sites == least


def test_rare_levels_become_other_and_rare_classes_are_skipped(tmp_path):
    tables = [with_column(table, "ward", ["north", "south"]) for table in TABLES]
    odd = {name: [0.0] * 9 for name in ("x0", "x1", "x2", "x3")}
    odd |= {"y": [0] * 5 + [7] * 4, "ward": ["east"] * 5 + ["annex"] * 4}
    tables[0] = pa.concat_tables([tables[0], pa.table(odd, schema=tables[0].schema)])
    model = (sites := Hosted(tmp_path, tables)).train()
    assert b"east" in sites.tap.traffic and b"annex" not in sites.tap.traffic
    assert model.schema.categories[0].levels == ("east", "north", "south")
    assert model.schema.classes == ("0", "1", "2")
    assert (model.summary.rows.training, model.summary.rows.skipped) == (605, 4)


def test_a_column_with_too_many_levels_names_none(tmp_path):
    tables = [with_column(TABLES[0], "doctor", [f"Dr {c}" for c in "ABCDEF"]), TABLES[1]]
    tables[1] = with_column(tables[1], "doctor", ["Dr Y", "Dr Z"])
    sites = Hosted(tmp_path, tables, "max_levels = 5")
    with pytest.raises(InputError, match="max_levels"):
        sites.train()
    model = sites.train(accept=("doctor",))
    assert model.schema.categories[0].levels == ("Dr Y", "Dr Z")


def test_forbidden_columns_are_neither_named_nor_used(tmp_path):
    tables = [with_column(TABLES[0], "diagnosis", [1.5, 2.5]), TABLES[1]]
    sites = Hosted(tmp_path, tables, 'columns = ["x0", "x1", "y"]')
    assert [feature.name for feature in sites.train().schema.features] == ["x0", "x1"]
    assert b"diagnosis" not in sites.tap.traffic


def test_no_request_can_carry_a_forbidden_column_past_the_rule(tmp_path):
    sites, model = Hosted(tmp_path, TABLES, 'columns = ["x0", "y"]'), train(TABLES)
    allowed = replace(model.schema, features=model.schema.features[:1])
    sites.federation().total(SumColumns(allowed, 0.0))
    for request in (
        SumColumns(model.schema, 0.0),
        SumColumns(replace(allowed, targets=("x1",)), 0.0),
        SumColumns(replace(allowed, options=replace(allowed.options, weight="x1")), 0.0),
        SumColumns(replace(allowed, options=replace(allowed.options, group=("x1",))), 0.0),
        Prepare(model.encoding, model.layer, True, "squared", (), Folds.NONE, "nothing"),
        Score(model, None),
        Deliver(model),
    ):
        with pytest.raises(PolicyError, match="`columns` does not allow 'x1'"):
            sites.federation().ask(request, object)


def test_scoring_alone_is_held_to_the_rules(tmp_path):
    model = train(TABLES)
    assert evaluate(Hosted(tmp_path, TABLES).federation(), model).rows == 600
    with pytest.raises(PolicyError, match="`min_rows`"):
        evaluate(Hosted(tmp_path, [blobs(9), blobs()]).federation(), model)
    with pytest.raises(PolicyError, match="`min_rows`"):
        Hosted(tmp_path, TABLES).federation().total(Score(model, holdout=0.005))
    with pytest.raises(PolicyError, match="`max_layer_size`"):
        evaluate(Hosted(tmp_path, TABLES, "max_layer_size = 1").federation(), model)


@pytest.mark.parametrize(
    ("rows", "rules", "cause"),
    [(9, "", "`min_rows`"), (50, 'columns = ["x9"]', "no column 'x9', which the rule `columns` names")],
)
def test_a_site_checks_itself_before_it_connects(tmp_path, rows, rules, cause):
    with pytest.raises(InputError, match=cause):
        site = config_of(tmp_path, "a", blobs(rows), rules)
        fedelm_sites.serve(site.data, policy=site.policy, engine="flight", observer=Heard())


def test_a_dry_run_shows_what_would_be_announced_and_writes_nothing(tmp_path):
    table = with_column(blobs(50), "ward", ["north"] * 24 + ["south"] * 24 + ["annex"] * 2)
    config, heard = config_of(tmp_path, "a", table, 'columns = ["ward", "x0", "y"]'), Heard()
    before = set(tmp_path.iterdir())
    fedelm_sites.serve(
        config.data,
        policy=config.policy,
        audit=tmp_path / "log",
        engine="flight",
        dry_run=True,
        observer=heard,
    )
    assert "ward: category; names 'north', 'south'\n  x0: number\n" in heard.text
    assert "min_sites = 3" in heard.text
    assert "annex" not in heard.text and "x1" not in heard.text
    assert set(tmp_path.iterdir()) == before


def test_a_dry_run_with_a_target_shows_its_classes(tmp_path):
    config, heard = config_of(tmp_path, "a", blobs(50)), Heard()
    fedelm_sites.serve(config.data, dry_run=True, target="y", observer=heard)
    assert "names '0', '1', '2'" in heard.text


def test_an_enrolment_is_not_ignored_on_another_engine(tmp_path):
    with pytest.raises(InputError, match="engine='flight'"):
        fedelm_sites.serve(tmp_path / "a.csv", address="127.0.0.1:1", enrolment="a.enrolment")


def test_a_site_that_cannot_open_sends_only_printable_text(tmp_path):
    config = replace(config_of(tmp_path, "a", blobs()), policy=tmp_path / "absent\x1b[2J.toml")
    fault = wire.decode(LazyHost(config, Heard()).respond(wire.encode(Hello(PROTOCOL))))
    assert fault.kind == "input" and "absent" in fault.message and fault.message.isprintable()
