"""Real processes, through all that months of operation do to a stream."""

import gzip
import lzma
import random
import shutil
import time
from collections import Counter

import pyarrow as pa
import pyarrow.csv
import pytest

import fedelm_sites
from federations import dealt
from remote_sites import Remote
from streams import AS_THEY_ARE, GRANTED, LINEAR, append, line

RULES = f"{GRANTED}\nmin_sites = 1\nmin_rows = 1\nrequire_masking = false"
OPTIONS = AS_THEY_ARE | {
    "layer": "random",
    "loss": "squared",
    "neurons": 8,
    "scale": 1,
    "C": 1,
    "lambda1": 0.3,
    "tol": 1e-5,
}
WRITES = {"append": 130, "tear": 14, "spoil": 14}
MOVES = {"rotate": 16, "rename": 14, "truncate": 10, "copy": 12, "compress": 20}
STEPS = WRITES | MOVES | {"kill": 4, "restart": 2, "fill": 8, "move": 5}


class Writer:
    """A site's files, and what was truly written to them."""

    def __init__(self, folder, chance, rows):
        self.folder, self.live, self.chance, self._rows = folder, folder / "live.csv", chance, rows
        self.good, self.bad = [], 0
        self.append(60)

    def append(self, count=None):
        self.good += (rows := [next(self._rows) for _ in range(count or self.chance.randint(1, 25))])
        self._write("".join(",".join(map(repr, row.values())) + "\n" for row in rows))

    def tear(self):
        self._bad(f"{self.chance.random()!r},0.\n")

    def spoil(self):
        self._bad(f"{self.chance.random()!r},{self.chance.choice(['oops,3', '0,999999', '0,3,3'])}\n")

    def rotate(self):
        for path in sorted(self.folder.glob("live.csv.[0-9]*"), key=_age, reverse=True):
            path.rename(path.with_name(path.name.replace(f".{_age(path)}", f".{_age(path) + 1}", 1)))
        self.live.rename(self.folder / "live.csv.1")
        self.append()

    def rename(self):
        self.live.rename(self._fresh("day"))
        self.append()

    def copy(self):
        shutil.copy(self.live, self._fresh("backup"))

    def truncate(self):
        self.copy()
        self.live.write_text("")
        self.append()

    def compress(self):
        if closed := sorted(
            path for path in self.folder.iterdir() if path != self.live and path.suffix[-1] != "z"
        ):
            path, (suffix, packer) = (
                self.chance.choice(closed),
                self.chance.choice([("gz", gzip), ("xz", lzma)]),
            )
            path.with_name(f"{path.name}.{suffix}").write_bytes(packer.compress(path.read_bytes()))
            path.unlink()

    def _bad(self, text):
        self.bad += 1
        self._write(text)
        self.append()

    def _write(self, text):
        header = "x0,x1,y\n" * (not self.live.exists())
        with self.live.open("a") as file:
            file.write(header + text)

    def _fresh(self, stem):
        return self.folder / f"{stem}{self.chance.randrange(10**9)}.csv"


def _age(path):
    return int(path.name.split(".")[2])


def upheaval(remote, seed):
    """Sites a, b and c begin, and d arrives later. One at most is away, and one at most has a full disk."""
    chance, rows = random.Random(seed), iter(line(20_000, seed).to_pylist())
    writers = {name: Writer(remote.folder / name, chance, rows) for name in "abcd"}
    away, full = "d", None

    def coordinate():
        remote.coordinate(silence=2, sites=3, min_sites=1, wait=0.5, resume=True, **OPTIONS)

    for name in "abc":
        remote.serve(name, RULES)
    coordinate()
    seen_through(remote, writers)
    for step in chance.sample(list(STEPS), sum(STEPS.values()), counts=STEPS.values()):
        name = chance.choice(sorted(remote.sites))
        if step in ("kill", "move"):
            if full:
                remote.sites[full].fill_disk(full := None)
            if step == "kill" or not away:
                remote.sites.pop(name).kill()
            if step == "kill" or away:
                remote.serve(name if step == "kill" else away, RULES)
            away = away if step == "kill" else None if away else name
            seen_through(remote, writers)
        elif step == "restart":
            remote.coordinator.kill()
            coordinate()
        elif step == "fill":
            remote.sites[full or name].fill_disk(not full)
            full = None if full else name
        else:
            getattr(writers[chance.choice("abcd")], step)()
        time.sleep(0.02)
        remote.listen()
    if full:
        remote.sites[full].fill_disk(False)
    if away:
        remote.serve(away, RULES)
    return writers, seen_through(remote, writers)


def seen_through(remote, writers):
    """The model of all the sites that are alive. Only new rows bring a model, so they keep coming."""

    def whole(summary):
        return summary.rows.training >= sum(len(writers[name].good) for name in summary.site_names)

    while True:
        for name in remote.sites:
            writers[name].append(1)
        if set((model := remote.model(whole)).summary.site_names) == set(remote.sites):
            return model


def test_every_row_counts_once_and_the_model_is_the_batch_model(tmp_path):
    with Remote(tmp_path, "abcd") as remote:
        writers, model = upheaval(remote, 0)
        said = remote.listen()
    rows = pa.Table.from_pylist([row for writer in writers.values() for row in writer.good])
    streamed, batch = model.summary, fedelm_sites.train(rows, target="y", **OPTIONS).summary
    assert streamed.rows == batch.rows
    assert streamed.history[-1].set_aside == sum(writer.bad for writer in writers.values())
    assert streamed.objective == pytest.approx(batch.objective, rel=1.01 * max(streamed.gap, batch.gap))
    changes = Counter(
        kind for entry in streamed.history for kind in ("left", "joined") if getattr(entry, kind)
    )
    assert min(changes["left"], changes["joined"]) >= 2 and "File too large" in said
    assert [path.name for path in (tmp_path / "models").glob("b-*.parquet")] == ["b-latest.parquet"]


def test_without_the_grant_a_newcomer_waits_and_a_loss_stops_the_stream(tmp_path):
    strict = "min_sites = 2"
    with Remote(tmp_path, "abcd") as remote:
        for seed, name in enumerate("abcd"):
            append(tmp_path / name / "rows.csv", line(20, seed))
        for name, rules in zip("abc", (RULES, RULES, strict), strict=True):
            remote.serve(name, rules)
        remote.coordinate(silence=4, sites=3, min_sites=2, wait=3, **LINEAR)
        remote.model(lambda summary: len(summary.site_names) == 3)
        remote.serve("d", RULES)
        remote.says("Site d cannot join yet. Site c: The site's rule `allow_site_changes`")
        for seed, name in enumerate("ab", 4):
            append(tmp_path / name / "rows.csv", line(20, seed))
        assert remote.model(lambda summary: summary.rows.training == 100).summary.site_names == (
            "a",
            "b",
            "c",
        )
        remote.sites["c"].kill()
        remote.says("Error: ")
    assert "allow_site_changes = true" in remote.coordinator.said.partition("Error: ")[2]


def test_a_batch_run_begins_without_one_site_and_starts_over_without_another(tmp_path):
    parts = dealt(line(120), 3)
    with Remote(tmp_path, "abcd") as remote:
        for name, part in zip("abc", parts, strict=True):
            pyarrow.csv.write_csv(part, tmp_path / name / "rows.csv")
            remote.serve(name, RULES, follow=False)
        remote.coordinate("train", silence=4, sites=4, min_sites=2, wait=3, pause=True, **OPTIONS)
        remote.says("Paused")
        remote.sites["c"].kill()
        remote.coordinator.go_on()
        summary = remote.model().summary
    batch = fedelm_sites.train(parts[:2], target="y", **OPTIONS).summary
    assert (summary.site_names, summary.rows, summary.objective) == (("a", "b"), batch.rows, batch.objective)
    assert "The run goes on without c." in remote.coordinator.said
