"""The demonstration: four sites that each hold two or three of scikit-learn's handwritten digits."""

import shlex
from itertools import chain, compress, count
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from fedelm.errors import require
from fedelm.events import Notice, Stage, ignore
from fedelm.model.findings import FEWEST
from fedelm.model.network import Model
from fedelm_cli.display import show
from fedelm_cli.listings import Listing, gap_of, sent_by
from fedelm_cli.report import write_report
from fedelm_cli.terminal import watching
from fedelm_cli.text import percent
from fedelm_sites import evaluate, train

SITES = {"site-a": (0, 1, 2), "site-b": (3, 4, 5), "site-c": (6, 7), "site-d": (8, 9)}
TEST_SHARE = 0.25
SETTINGS: dict[str, Any] = {"target": "digit", "layer": "random", "loss": "squared", "calibrate": False}
SETTINGS |= {"scale": 1.0, "C": 1.0, "lambda1": 0.3}
"""Fixed and uncalibrated, because cross-validation would take most of the time."""
DICTIONARY = {"fields": [{"name": "digit", "type": "integer", "constraints": {"enum": list(range(10))}}]}
"""Without it, sites that share no class would seem to code the same ones differently."""


def demo(out: Path | None = None) -> None:
    folder = _claim(out)
    sites, pooled, test = _deal(folder)

    def line(name: str, digits: str, model: Model) -> tuple[str, ...]:
        accuracy = percent(evaluate(model, [test], observer=ignore).accuracy)
        return name, digits, f"{model.summary.rows.training:,}", f"{model.neurons_kept:,}", accuracy

    def alone(file: Path) -> Model:
        return train([file], engine="inline", curvature="gram", **SETTINGS)

    with watching() as terminal:
        terminal(Notice("Four sites each hold two or three of the ten handwritten digits, and share no row."))
        out = folder / "model.parquet"
        federated = train(sites, out=out, dictionary=DICTIONARY, observer=terminal, **SETTINGS)
        terminal(Stage("Training each site alone, and on the pooled rows, for comparison"))
        lines = [
            line(f"{file.stem} alone", " ".join(map(str, SITES[file.stem])), alone(file)) for file in sites
        ]
        lines += [line("Federation", "all", federated), line("Pooled rows", "all", alone(pooled))]
        tested = evaluate(federated, [test], observer=ignore).rows
    write_report(federated, folder / "report.html")

    header = ("", "Digits", "Rows", "Neurons kept", "Accuracy")
    facts = [
        ("Gap", gap_of(federated)),
        ("Rounds", f"{len(federated.summary.gaps)}, of {federated.summary.rounds} exchanges in all"),
        ("Sent", sent_by(federated)),
    ]
    show(
        Listing(f"Scores on the same {tested} test images", lines, header),
        Listing("The federation", facts, numeric=False),
        f"The files, the model and report.html are in {folder}. Try next:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  fedelm inspect model.parquet\n"
        "  fedelm evaluate model.parquet test.csv\n"
        "  fedelm predict model.parquet test.csv --keep digit\n"
        "  fedelm coordinate site-*.csv --target digit --neurons 300 --holdout 0.2 --out tuned.parquet",
    )


def _claim(folder: Path | None) -> Path:
    """A folder with nothing in it to overwrite."""
    if folder is None:
        names = chain(["fedelm-demo"], (f"fedelm-demo-{number}" for number in count(2)))
        folder = next(path for path in map(Path, names) if _unused(path))
    require(_unused(folder), f"{folder} is in use: give --out a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _unused(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _deal(folder: Path) -> tuple[list[Path], Path, Path]:
    """Write the sites' files, one with all their rows, and one with the test rows."""
    digits = load_digits()
    # Several sites would not use a pixel that hardly any image inks, and the pooled rows' model would.
    inked = np.count_nonzero(digits.data, axis=0) >= 2 * FEWEST
    names = [*compress(digits.feature_names, inked), "digit"]
    rows = np.random.default_rng(0).permutation(np.column_stack([digits.data[:, inked], digits.target]))
    test, training = np.split(rows, [round(TEST_SHARE * len(rows))])

    def written(name: str, part: np.ndarray) -> Path:
        path, header = folder / f"{name}.csv", ",".join(names)
        np.savetxt(path, part, fmt="%d", delimiter=",", header=header, comments="")
        return path

    sites = [written(name, training[np.isin(training[:, -1], held)]) for name, held in SITES.items()]
    return sites, written("pooled", training), written("test", test)
