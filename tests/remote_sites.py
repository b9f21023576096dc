"""A coordinator and sites on Flight, each a process of its own.

They are forked from one that has done the imports, so a restart costs next to nothing.
"""

import multiprocessing
import resource
from contextlib import ExitStack

import fedelm_sites
from commands import free_port, until
from fedelm.errors import FedelmError
from fedelm.events import Notice, Round
from fedelm_sites.coordinating import following, membership
from fedelm_sites.engines import silence
from fedelm_sites.engines.flight.enrolment import Authority

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "fedelm_sites.hosting.serving", "fedelm.tables.readers.delimited"])


def _run(call, pipe, arguments):
    pauses = [None] * arguments.pop("pause", False)

    def observer(event):
        if isinstance(event, Round) and pauses:
            pipe.send("Paused")
            pauses.pop()
            pipe.recv()
        if isinstance(event, Notice):
            pipe.send(event.text)

    silence.SILENCE_SECONDS = arguments.pop("silence", silence.SILENCE_SECONDS)
    following.POLL_SECONDS = following.RETRY_SECONDS = membership.FIRST_PAUSE = 0.2
    try:
        result = getattr(fedelm_sites, call)(observer=observer, **arguments)
        for model in result if call == "follow" else [result]:
            pipe.send(model)
    except FedelmError as error:
        pipe.send(f"Error: {error.message}")


class Party:
    def __init__(self, call, **arguments):
        self._pipe, theirs = _FORKS.Pipe()
        self.process = _FORKS.Process(target=_run, args=(call, theirs, arguments), daemon=True)
        self.process.start()
        theirs.close()
        self.said, self.models = "", []

    def listen(self):
        """Keeps the pipe from filling."""
        while self._pipe.poll():
            try:
                heard = self._pipe.recv()
            except (EOFError, OSError):
                break
            if isinstance(heard, str):
                self.said += f"{heard}\n"
            else:
                self.models.append(heard)
        return self

    def go_on(self):
        self._pipe.send(None)

    def fill_disk(self, full):
        limit = 0 if full else resource.RLIM_INFINITY
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    def kill(self):
        self.process.kill()
        self.process.join()


class Remote(ExitStack):
    """Site NAME serves FOLDER/NAME/."""

    def __init__(self, folder, names):
        super().__init__()
        self.folder, self.sites, self.coordinator, self._all = folder, {}, None, []
        self._where = {"engine": "flight", "address": f"127.0.0.1:{free_port()}"}
        authority = Authority(folder / "authority", create=True)
        for name in names:
            authority.enrol(name, folder / f"{name}.enrolment")
            (folder / name).mkdir()

    def serve(self, name, rules, follow=True):
        (policy := self.folder / f"{name}.toml").write_text(rules)
        own = {"enrolment": self.folder / f"{name}.enrolment", "models": self.folder / "models"}
        own |= {"follow": follow, "state": self.folder / "state", "audit": self.folder / f"{name}.jsonl"}
        self.sites[name] = self._start("serve", data=self.folder / name, policy=policy, **own)

    def coordinate(self, call="follow", **options):
        where = {"authority": self.folder / "authority", "out": self.folder / "model.parquet"}
        self.coordinator = self._start(call, target="y", **where, **options)

    def says(self, text):
        self.until(lambda: text in self.coordinator.said)

    def model(self, wanted=lambda summary: True):
        """The coordinator's latest, once it is as wanted."""
        self.until(lambda: (models := self.coordinator.models) and wanted(models[-1].summary))
        return self.coordinator.models[-1]

    def until(self, condition):
        def met():
            said = self.listen()
            return condition() or ("Error: " in self.coordinator.said and _fail(said))

        until(met, self.listen)

    def listen(self):
        return "\n".join(party.listen().said for party in self._all)

    def _start(self, call, **arguments):
        self._all.append(party := Party(call, **self._where, **arguments))
        self.callback(party.kill)
        return party


def _fail(said):
    raise AssertionError(said)
