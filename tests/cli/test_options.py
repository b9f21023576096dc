"""An option means one thing, whether it comes as a flag, a keyword or a key of a file."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import pytest

import fedelm_sites
from fedelm import ELMClassifier, InputError, load
from fedelm.options.definition import Options, at_least, option
from fedelm.options.reading import from_keywords, from_toml
from fedelm.spelling import in_keywords
from fedelm_sites.hosting.study import read_study
from federations import blobs

SMALL = "a.csv --target y --engine inline --neurons 8 --no-calibrate --tol 0.01"


@pytest.fixture(autouse=True)
def rows(folder, write):
    write("a.csv", blobs(60, classes=2))


def kind(options):
    return options.layer, options.loss


def test_typing_the_defaults_changes_nothing(fedelm):
    typed = "--lambda2 0.1 --norm 2,1 --activation sigmoid --relevance --alpha 1.6 --out typed.parquet"
    assert fedelm("coordinate", *SMALL.split()).status == 0
    assert fedelm("coordinate", *SMALL.split(), *typed.split()).status == 0
    assert (load("typed.parquet").weights == load("model.parquet").weights).all()


@pytest.mark.parametrize(("given", "loss"), [({"C": 2}, "logistic"), ({"loss": "squared"}, "squared")])
def test_no_option_chooses_the_layer_but_layer(given, loss):
    table = blobs(60, classes=2)
    estimator = pickle.loads(pickle.dumps(ELMClassifier(neurons=8, calibrate=False, tol=0.01, **given)))
    estimator.fit(table.drop_columns("y"), table["y"].to_numpy())
    assert kind(estimator.model_.summary.options) == ("grown", loss)


@pytest.mark.parametrize(
    ("flags", "keywords", "written"),
    [
        ("--layer linear --scale 2", {"layer": "linear", "scale": 2}, "scale"),
        ("--layer linear --no-relevance", {"layer": "linear", "relevance": False}, "relevance=False"),
        ("--lambda2 0", {"lambda2": 0}, "lambda2=0"),
    ],
)
def test_an_option_that_does_not_apply_is_refused_as_it_was_written(fedelm, flags, keywords, written):
    refused = flags.removeprefix("--layer linear ").removesuffix(" 2")
    assert fedelm("coordinate", "a.csv", "--target=y", *flags.split()).refused(f"{refused} does not apply")
    for train in (
        lambda: fedelm_sites.train("a.csv", target="y", **keywords),
        lambda: ELMClassifier(**keywords).fit([[0], [1]], [0, 1]),
    ):
        with pytest.raises(InputError, match=f"^{written} does not apply"):
            train()


@pytest.mark.parametrize(
    ("terms", "coordinator", "site"),
    [
        ("[study]\n", "random", "random"),
        ("[study]\nversion = 1\n", "random", "random"),
        ("[study]\nversion = 2\n", "grown", "auto"),
        ("", "grown", "random"),
    ],
)
def test_a_study_of_version_1_keeps_its_layer(fedelm, terms, coordinator, site):
    Path("s.toml").write_text(f'target = "y"\nC = 1\n{terms}')
    result = fedelm("coordinate", *SMALL.split(), "--config", "s.toml")
    assert load("model.parquet").summary.options.layer == coordinator
    assert ("version = 2" in result.err) == (coordinator == "random")
    study = read_study(Path("s.toml"))
    assert (study.training.layer, "implies" in str(study.line("layer"))) == (site, site == "random")


def test_one_field_defines_a_keyword_a_key_a_check_and_a_spelling():
    @dataclass(frozen=True, kw_only=True)
    class Boats(Options, section="Boats"):
        most_oars: int = option(2, "How many.", "N", rule=at_least(1))
        afloat: bool = option(True, "Whether it is.")

    written = from_toml({"most-oars": 4, "no-afloat": True}, Path(), Boats)
    assert from_keywords(Boats, written) == Boats(most_oars=4, afloat=False)
    with pytest.raises(InputError, match=r"^most-oars must be at least 1"):
        from_toml({"most-oars": 0}, Path(), Boats)
    with pytest.raises(InputError, match=r"^most_oars must be at least 1"):
        from_keywords(Boats, {"most_oars": 0})
    assert in_keywords("Use --afloat, or --most-oars 3.") == "Use afloat=True, or most_oars=3."


@pytest.mark.parametrize(
    "text",
    ["Column 'a --seed b' is odd.", "Run `fedelm enrol a --replace`.", "Use serve-site --follow.", "a--b"],
)
def test_quotations_and_other_commands_keep_their_flags(text):
    assert in_keywords(text) == text


def test_the_help_is_short_unless_all_is_asked_for(fedelm):
    short, whole = (fedelm("coordinate", flag).out for flag in ("--help", "--help-all"))
    assert "--holdout" in short and "--help-all" in short and short.count("\n  --") <= 15
    assert all(flag in whole and flag not in short for flag in ("--lambda1", "--epsilon", "--encoding"))
