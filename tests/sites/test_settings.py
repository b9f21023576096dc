import tomllib
from pathlib import Path

import numpy as np
import pytest

import fedelm_sites
from fedelm import InputError
from fedelm_sites.deployment import host_and_port
from fedelm_sites.settings import training_settings


def test_each_option_finds_its_class():
    options = {"target": "y", "positive": [1, 2], "missing": -9, "C": np.float32(2), "neurons": np.int64(5)}
    more = {"tol": 0.01, "norm": np.array([2, 2]), "decimal": ",", "wait": 3, "scale": None, "engine": None}
    settings = training_settings(options | more)
    assert (settings.columns.target, settings.columns.positive) == (("y",), ("1", "2"))
    assert settings.columns.missing == ("-9",)
    assert (settings.training.C, settings.training.neurons, settings.training.norm) == (2.0, 5, (2, 2))
    assert (settings.training.solver.tol, settings.files.decimal) == (0.01, ",")
    assert (settings.deployment.wait, settings.deployment.engine) == (3.0, "ray")


def test_a_toml_files_keys_are_options():
    written = 'target = ["y", "z"]\nmax-rounds = 9\naddress = "head:6400"\ntoken-file = "secret"'
    settings = training_settings(tomllib.loads(written))
    assert (settings.training.solver.max_rounds, settings.deployment.token_file) == (9, Path("secret"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"neuron": 5}, "Did you mean 'neurons'"),
        ({"c": 5}, "Did you mean 'C'"),
        ({"neurons": "many"}, "neurons cannot be 'many'"),
        ({"loss": "huber"}, "loss must be one of auto, squared, logistic"),
        ({"target": []}, "target"),
        ({"address": "head"}, "HOST:PORT"),
        ({"address": "head:70000"}, "HOST:PORT"),
        ({"address": "head:1", "engine": "mpi"}, "takes no address"),
        ({"address": "head:1", "ports": "7000-7001"}, "at least 10 ports"),
        ({"tls": "folder"}, "tls needs engine='ray' and address"),
        ({"sites": 0}, "sites"),
        ({"wait": float("nan")}, "wait"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(InputError, match=words):
        training_settings({"target": "y"} | options)


def test_a_site_takes_no_training_options():
    with pytest.raises(InputError, match="no option 'neurons'"):
        fedelm_sites.serve("a.csv", neurons=5)


def test_each_end_refuses_the_others_options():
    with pytest.raises(InputError, match="once=True is the site's option"):
        fedelm_sites.train("a.csv", target="y", once=True)
    with pytest.raises(InputError, match="enrolment is the site's option"):
        fedelm_sites.evaluate("model.parquet", "a.csv", enrolment="a.enrolment")
    with pytest.raises(InputError, match="masking=False is the coordinator's option"):
        fedelm_sites.serve("a.csv", masking=False)


def test_an_ipv6_address_goes_in_brackets():
    assert host_and_port("[::1]:6400") == ("::1", 6400)
