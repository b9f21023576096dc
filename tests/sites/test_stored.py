"""Stored files, made from generated rows. Never write them again: users hold files like these."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pyarrow.csv
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import fedelm_sites
from fedelm.errors import InputError
from fedelm.events import Tried
from fedelm_sites.engines.flight.enrolment import Credentials, name_in
from fedelm_sites.hosting.policy import Policy, read_policy
from federations import CLASSIC, blobs, dealt
from hosted import WITHHELD_BY_VERSION_1
from streams import Followed, append, is_optimal, optimum

OPTIONS = {"target": "y", "engine": "inline", "neurons": 6, "scale": 1, "C": 1, "lambda1": 0, "tol": 1e-6}
FILES = ["north.csv", "south.csv"]
"""Their numbers are multiples of 1/4, in 32 rows each, so every machine finds the same pooled statistics."""


@pytest.fixture
def stored(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "format-1", tmp_path / "stored")
    monkeypatch.chdir(folder)
    return folder


def test_a_checkpoint_resumes(stored):
    resumed = fedelm_sites.train(FILES, out="run.parquet", resume=True, **OPTIONS).summary
    anew = fedelm_sites.train(FILES, **CLASSIC, **OPTIONS).summary
    assert resumed.converged
    assert resumed.objective == pytest.approx(anew.objective, rel=2e-6)


def test_a_checkpoint_that_summed_a_column_of_two_cells_must_start_again(stored):
    shutil.copytree(Path(__file__).with_name("stored") / "format-1-sparse", stored, dirs_exist_ok=True)
    before = Path("run.parquet.checkpoint").read_bytes()
    with pytest.raises(InputError, match=r"0\.1 began it with columns that too few rows have: start anew"):
        fedelm_sites.train(FILES, target="y", engine="inline", neurons=6, out="run.parquet", resume=True)
    assert Path("run.parquet.checkpoint").read_bytes() == before


def test_a_checkpoint_of_version_2_resumes_in_mid_growth(stored):
    shutil.copytree(Path(__file__).with_name("stored") / "checkpoint-2", stored, dirs_exist_ok=True)
    options, tried = {"target": "y", "engine": "inline", "layer": "grown", "neurons": 12}, []
    resumed = fedelm_sites.train(FILES, out="run.parquet", resume=True, observer=tried.append, **options)
    anew = [event.candidate for event in tried if isinstance(event, Tried)]
    assert sum(candidate not in anew for candidate in resumed.summary.candidates) == 5
    assert resumed.summary.converged


def test_a_stream_and_its_sites_state_go_on(stored):
    old = pyarrow.csv.read_csv(FILES[0])
    append(stored / FILES[0], old.set_column(0, "x0", old["x1"]))
    with closing(
        fedelm_sites.follow(FILES, out="live.parquet", resume=True, holdout=0.2, **OPTIONS)
    ) as models:
        model = next(models)
    assert (model.summary.update.number, model.summary.update.previous.rows) == (2, 32)
    assert is_optimal(model, *optimum(model, model.layer, map(pyarrow.csv.read_csv, FILES)))


def test_a_policy_sets_the_same_rules(stored):
    assert read_policy(stored / "policy.toml", Policy()) == Policy(
        min_rows=20,
        min_level_count=5,
        max_levels=30,
        allow_gram=True,
        require_masking=False,
        min_sites=4,
        columns=("x0", "y"),
        max_layer_size=600,
        max_exchanges=700,
        **WITHHELD_BY_VERSION_1,
    )


def test_an_authority_still_knows_its_enrolment(stored):
    """The files lack their private keys, which are the numbers 1 and 2."""
    for number, path in enumerate([stored / "authority" / "authority.pem", stored / "a.enrolment"], 1):
        key = ec.derive_private_key(number, ec.SECP256R1())
        text = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        path.write_text(path.read_text().format(key=text.decode().strip()))
    authority = fedelm_sites.Authority("authority")
    site = Credentials.read(stored / "a.enrolment", "enrolment")
    (identity,) = site.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert name_in(identity.value.encode()) == "a"
    assert authority.current(identity.value.encode()) == site.certificate
    authority.coordinator().certificate.verify_directly_issued_by(site.authority)


def keys(log):
    """Each line's kind of request, with the path to each of its values."""

    def paths(value):
        if isinstance(value, dict):
            return [f"{key}.{path}" for key, item in value.items() for path in paths(item)]
        return [path for item in value for path in paths(item)] if isinstance(value, list) else [""]

    entries = map(json.loads, log.read_text().splitlines())
    return {(entry["request"]["kind"], path) for entry in entries for path in paths(entry)}


def test_an_audit_log_keeps_its_keys(stored, tmp_path):
    sites = Followed(tmp_path, dealt(blobs(60), 2), rules="", tol=0.01)
    for _ in range(3):
        sites.update()
    sites.update(*dealt(blobs(40, seed=1), 2))
    assert keys(stored / "audit.jsonl") <= keys(tmp_path / "s0.jsonl")


def test_a_robust_stream_and_a_checkpoint_in_mid_tuning_go_on(stored):
    shutil.copytree(Path(__file__).with_name("stored") / "format-1-robust", stored, dirs_exist_ok=True)
    tried = []
    tuning = {"target": "y", "engine": "inline", "neurons": 6}
    resumed = fedelm_sites.train(FILES, out="run.parquet", resume=True, observer=tried.append, **tuning)
    assert len(resumed.summary.candidates) == 3 + sum(isinstance(event, Tried) for event in tried)
    old = pyarrow.csv.read_csv(FILES[0])
    append(stored / FILES[0], old.set_column(0, "x0", old["x1"]))
    with closing(
        fedelm_sites.follow(FILES, out="live.parquet", resume=True, loss="l21", **OPTIONS)
    ) as models:
        model = next(models)
        assert is_optimal(model, *optimum(model, model.layer, map(pyarrow.csv.read_csv, FILES)))
