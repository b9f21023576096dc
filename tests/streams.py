"""Sites whose files grow, followed in the test's own process, and the pooled optimum to hold them to."""

import os
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv

import fedelm
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.stream import Stream
from fedelm.federation.inline import InlineEngine
from fedelm.options import StreamOptions
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import Rows
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.host import Host
from federations import settings, table_of
from garbling import Tap
from hosted import OF_TWO, Heard

AS_THEY_ARE = {"recipe": "thesis", "calibrate": False}
"""With these the encoding and the layer do not depend on the rows, so a batch run solves the same problem."""
LINEAR = {"layer": "linear", "C": 1.0}
"""An update then takes a few exchanges."""
GRANTED = "version = 2\nallow_site_changes = true"
NO_CUES = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
"""The environment for a `Workbench` command whose sites are not to be sabotaged."""


def line(rows, seed=0, level=3):
    """A target that is a line in two inputs, with an error of 0.3."""
    X = np.random.default_rng(seed).normal(size=(rows, 3))
    return table_of(X[:, :2], y=level + X @ [1, -0.5, 0.3])


def process(rows, seed, slope=1.0, noise=0.3, scale=1.0):
    X = np.random.default_rng(seed).normal(size=(rows, 3)) * [scale, scale, noise]
    return table_of(X[:, :2], y=X @ [2 * slope, -0.5, 1])


def append(path, table):
    header = not path.exists()
    with path.open("ab") as file:
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=header))


class Followed:
    """Site sJ follows FOLDER/sJ/. With `rules`, which may be empty, the sites are served ones."""

    def __init__(self, folder, tables, *, rules=None, every=1, forget=1.0, window=10**6, **options):
        self.folder, self.heard, self.at_sites = folder, Heard(), Heard()
        self._following = StreamOptions(every=every, forget=forget, window=window)
        size = {} if options.get("layer") == "linear" else {"neurons": 6}
        self._settings = settings(**size | {"tol": 1e-3, "calibrate": False} | options)
        self.configs, self.hosts, self._seated = [], [], None
        for j, table in enumerate(tables):
            (folder / f"s{j}").mkdir()
            served = {}
            if rules is not None:
                (folder / "policy.toml").write_text(rules)
                served = {"served": True, "policy": folder / "policy.toml", "audit": folder / f"s{j}.jsonl"}
                served |= {"defaults": OF_TWO}
            self.configs.append(
                SiteConfig(name=f"s{j}", data=folder / f"s{j}", state=folder / "state", **served)
            )
            if table is not None:
                self.add(j, table)
        self.restart()

    def restart(self):
        """Lose all that is in memory, at the coordinator and at every site."""
        path = self.folder / "model.stream"
        self.checkpoint = Checkpoint(*self._settings, path, resume=path.exists(), following=self._following)
        configs = [self.configs[site] for site in self._seated] if self._seated else self.configs
        self.close()
        self.hosts = [Host(config, self.at_sites) for config in configs]
        self.tap = Tap(InlineEngine(self.hosts))
        self.stream = Stream(self.tap, self.checkpoint, observer=self.heard, changing=bool(self._seated))

    def close(self):
        for host in self.hosts:
            host.close()

    def seat(self, *sites):
        """Restart with only these sites, as under --min-sites."""
        self._seated = sites
        self.restart()

    def waiting_for(self, rows):
        self.checkpoint.progress.following = replace(self._following, every=rows)
        return Stream(self.tap, self.checkpoint)

    def file(self, site, name="rows.csv"):
        return self.folder / f"s{site}" / name

    def add(self, site, table, name="rows.csv"):
        append(self.file(site, name), table)

    def update(self, *tables):
        """After adding a table at each of the first sites."""
        for site, table in enumerate(tables):
            self.add(site, table)
        return self.stream.update()

    def optimum(self, model, tables, weights=1.0):
        return optimum(model, self.checkpoint.progress.stream.layer, tables, weights)


def optimum(model, layer, tables, weights=1.0):
    """The model's objective on the tables' training rows, and the least that any weights reach there.

    Both come from H itself, through the batch solver, and from none of a stream's statistics.
    """
    summary, options = model.summary, model.summary.options
    rows = Rows.joined(model.schema, parse(open_source(pa.concat_tables(tables)), model.schema))
    c = (np.ones(len(rows)) * weights)[rows.draw >= options.holdout, None]
    rows = rows[rows.draw >= options.holdout]
    H, T = layer(model.encoding.features(rows)), model.encoding.targets(rows)
    E = model.scores(rows) - T
    squared = options.loss == "squared"
    loss = np.sum(c * E**2) / 2 if squared else np.sum(c[:, 0] * np.linalg.norm(E, axis=1))
    B = np.vstack([model.intercept, model.weights])
    reached = summary.C * loss + summary.lambda1 * np.linalg.norm(B[1:], axis=1).sum()
    reached += options.lambda2 / 2 * np.sum(B**2)
    if options.recipe == "standard":
        assert summary.lambda1 == 0, "The batch solver would shrink the intercept too."
        H = np.column_stack([np.ones(len(H)), H])
    root = np.sqrt(c) if squared else c
    problem = {"loss": options.loss, "C": summary.C, "lambda1": summary.lambda1, "lambda2": options.lambda2}
    return reached, fedelm.solve(root * H, root * T, **problem, tol=1e-7).objective


def is_optimal(model, reached, least):
    """Whether the model reports its true objective, and is within its gap of the optimum."""
    summary = model.summary
    true = abs(summary.objective - reached) <= 1e-9 * reached
    return summary.converged and true and abs(reached - least) <= (summary.gap + 2e-7) * reached
