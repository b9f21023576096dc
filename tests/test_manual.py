"""Every fenced block of the manual, in its page's order. `manual.py` says how a fence is marked."""

import multiprocessing
import re
import runpy
import shutil
from contextlib import ExitStack
from itertools import groupby, pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
import typer

import fedelm_sites
from commands import FEDELM, MPIRUN, PATIENCE, Workbench, free_port
from fedelm.federation.protocol import wire  # noqa: F401  (It fills the catalogue.)
from fedelm.federation.protocol.catalogue import CATALOGUE, REQUESTS
from fedelm.federation.site import responder  # noqa: F401  (It fills the handlers.)
from fedelm.federation.site.site import HANDLERS
from fedelm.tables.dictionary import read_dictionary
from fedelm_cli.main import application, main
from fedelm_sites.deployment import Deployment
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.policy import Policy, read_policy
from fedelm_sites.hosting.study import read_study
from manual import PAGES, ROOT, all_blocks, blocks, commands, run_in
from manual_files import variables, write_files

COMMANDS = typer.main.get_command(application()).commands
PARTNERS = "lakeside", "north", "west"
FLIGHT = "--engine flight --address HOST:PORT"
ENROLLED = f"{FLIGHT} --enrolment lakeside.enrolment"
SITES = multiprocessing.get_context("forkserver")
"""Importing is most of a site's time, so they are forked from one process that has done it."""
SITES.set_forkserver_preload(
    [
        "fedelm_cli.commands.calls",
        "fedelm_sites.hosting.serving",
        "fedelm_sites.engines.flight.site",
        "scipy.linalg",
    ]
)

BEFORE = {
    "approval.md": "".join(f"fedelm enrol {site}\n" for site in PARTNERS)
    + f"fedelm coordinate --config study.toml {FLIGHT}",
    "first-study.md": f"fedelm serve-site ward.csv --study study.toml {ENROLLED}",
    "model-file.md": "fedelm coordinate north.csv --target outcome --layer linear",
}
"""What a page leaves to another, or to the other party."""
IMPORTS = {
    "architecture.md": """
from dataclasses import dataclass, make_dataclass
import numpy as np
from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.site.site import Site, answers
Weight = make_dataclass("Weight", ["total"])
"""
}
PRINTS = {
    "approval.md": r"Every sum was masked.*The chain of hashes is whole",
    "benchmarks.md": r"fedelm +linear.*?vee\s.*?0\.[89]\d+ +-?0\.[01]\d+",
    "differential-privacy.md": r"(epsilon 1, delta 1e-06, for each row.*?95% interval for the noise.*){2}",
    "first-study.md": r"Sites +3 \(lakeside, north, west\)",
    "flight.md": r"Sites +3 \(lakeside, north, west\)",
    "model-file.md": r"1 neurons predict \['outcome'\]",
    "privacy.md": r"Nothing was sent",
    "streaming.md": r"Wrote model.parquet.*rows=120",
}
WRITES = {
    "papers.md": {"papers/sinc.png": ["PNG"]},
    "tutorial.md": {
        "heart.html": ["By site", "At sites that it never saw", "ROC curve", "Importance"],
        "breast.html": ["number at risk"],
    },
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


class Reader:
    """Someone who types in a page's examples. Only what needs a process of its own gets one."""

    def __init__(self, bench, capsys):
        self.bench, self.capsys = bench, capsys
        self.names, self.printed = variables(), ""
        self.waiting = {}
        """The command of the coordinator or of the sites, until the other's is known."""

    def follow(self, block):
        match block.language, block.mark:
            case "sh", "":
                self.type(block.text)
            case "sh" | "ini", "parse-only":
                parse(block.text)
            case "python", "":
                exec(block.text, self.names)
            case "toml", "policy.toml":
                read_policy(Path(block.mark), Policy())
            case "toml", "study.toml" | "run.toml":
                read_study(Path(block.mark))
            case "json", "columns.json":
                read_dictionary(Path(block.mark))
            case "text", "output":
                assert words(block.text) <= words(self.printed)
            case "text", "":
                pass
            case _:
                pytest.fail(f"Mark this block as tests/manual.py says:\n{block.text}")
        self.printed += "".join(self.capsys.readouterr())

    def type(self, text):
        for program, *arguments in commands(text):
            if program == "python":
                with patch("sys.argv", arguments):
                    runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
            elif program == "mpirun":
                job = self.bench.start(MPIRUN, *(FEDELM if word == "fedelm" else word for word in arguments))
                assert job.status == 0, job.err
            elif "--address" in arguments:
                self.waiting[arguments[0]] = arguments
                if len(self.waiting) == 2:
                    self.meet(self.waiting.pop("coordinate"), self.waiting.pop("serve-site"))
            else:
                self.fedelm(program, *arguments)

    def fedelm(self, program, *arguments):
        assert (program, main(arguments)) == ("fedelm", 0), arguments
        for flag, path in pairwise(arguments):
            assert flag not in ("--out", "--report", "--table") or Path(path).stat().st_size

    def meet(self, coordinate, serve):
        """Each partner runs lakeside's command in a folder of its own, on loopback."""
        here, sites = f"--address=127.0.0.1:{free_port()}", []
        for name in PARTNERS:
            folder = self.bench.folder
            if name != "lakeside":
                (folder := folder / name).mkdir()
                shutil.copy(f"{name}.csv", folder / "ward.csv")
                shutil.copy(f"{name}.enrolment", folder / "lakeside.enrolment")
                for study in Path().glob("study.toml"):
                    shutil.copy(study, folder)
            sites.append(SITES.Process(target=run_in, args=(folder, [*serve, here, "--once"])))
        with ExitStack() as running:
            for site in sites:
                site.start()
                running.callback(site.kill)
            self.fedelm("fedelm", *coordinate, here)
            for site in sites:
                site.join(PATIENCE)
                assert site.exitcode == 0


def parse(text):
    """By the real command line. A script, or a file that another program is given, must exist."""
    for line in commands(text):
        for part in (list(part) for colon, part in groupby(line, ":".__eq__) if not colon):
            assert all((ROOT / word).exists() for word in part if word.startswith("scripts/"))
            for at, word in enumerate(part):
                if word == "fedelm" or word.endswith("/bin/fedelm"):
                    COMMANDS[part[at + 1]].make_context(part[at + 1], part[at + 2 :])


def words(text):
    return set(re.findall("[A-Za-z]{2,}", text))


@pytest.fixture
def reader(tmp_path, monkeypatch, capsys):
    """Local files stay in this process, and a stream ends with its first model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(Deployment.__init__.__kwdefaults__, "engine", "inline")
    follow = fedelm_sites.follow

    def first_model(*arguments, **options):
        models = follow(*arguments, **options)
        yield next(models)
        models.close()

    monkeypatch.setattr(fedelm_sites, "follow", first_model)
    with patch.dict(CATALOGUE), patch.dict(REQUESTS), patch.dict(HANDLERS), Workbench(tmp_path) as bench:
        yield Reader(bench, capsys)


@each_page
def test_the_examples_run(page, reader):
    write_files(page.name)
    for block in all_blocks(page):
        if "." in block.mark:
            Path(block.mark).write_text(block.text)
    reader.type(BEFORE.get(page.name, ""))
    exec(IMPORTS.get(page.name, ""), reader.names)
    for block in all_blocks(page):
        reader.follow(block)
    assert not reader.waiting
    assert re.search(PRINTS.get(page.name, ""), reader.printed, re.DOTALL), reader.printed
    for name, parts in WRITES.get(page.name, {}).items():
        assert all(part.encode() in Path(name).read_bytes() for part in parts)


def test_a_command_that_is_only_parsed_can_fail():
    with pytest.raises(typer.TyperException, match="--adress"):
        parse("mpirun -n 1 fedelm coordinate : -n 1 /opt/bin/fedelm serve-site a.csv --adress b:1")


def test_the_policy_shown_changes_no_default(tmp_path):
    (rules := tmp_path / "rules.toml").write_text(blocks("docs/flight.md", "toml")[0])
    defaults = SiteConfig(name="a", data=tmp_path, served=True).defaults
    assert read_policy(rules, defaults) == defaults


@each_page
def test_the_flags_in_the_text_exist(page):
    options = (option for command in COMMANDS.values() for option in command.params)
    known = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    known |= set(re.findall(r'"(--\w+)"', "".join(path.read_text() for path in ROOT.glob("scripts/*.py"))))
    quoted = " ".join(re.findall(r"`([^`]+)`", re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)))
    assert set(re.findall(r"(?<!\S)--\w[\w-]*", quoted)) <= known | {"--help", "--host"}  # Open MPI's.


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), name


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\((\S+\.md)\)", (ROOT / "docs/README.md").read_text())
    assert sorted(listed) == sorted(page.name for page in PAGES if page.name != "README.md")
