"""Served sites, with their memory, in the test's own process."""

import numpy as np
import pyarrow as pa

from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.intent import Intent
from fedelm.federation.protocol.replies import Bundle, Fault
from fedelm_sites.hosting.host import Host
from fedelm_sites.hosting.policy import Policy
from fedelm_sites.hosting.study import read_study
from garbling import Tap
from hosted import Heard, config_of


def visits(rows, seed, **columns):
    """Half are ill, and half are in each of two wards, unless `columns` say otherwise."""
    random, turn = np.random.default_rng(seed), np.arange(rows)
    usual = {
        "age": random.normal(55, 15, rows),
        "ward": np.array(["east", "west"])[turn // 2 % 2],
        "ill": turn % 2,
        "patient": [f"p{seed}x{row}" for row in turn],
    }
    return pa.table(usual | columns)


class Approved:
    """Sites s0, s1, ... and a coordinator who declares the study. Unless `bound`, the sites serve any."""

    def __init__(self, folder, text, tables, bound=True):
        self.path, self.heard = folder / "study.toml", Heard()
        self.path.write_text(text)
        self.study = read_study(self.path)
        fields = {"study": self.study if bound else None, "defaults": Policy()}
        configs = [
            config_of(
                folder,
                f"s{j}",
                table,
                audit=folder / f"s{j}.jsonl",
                memory=folder / "state" / f"s{j}",
                **fields,
            )
            for j, table in enumerate(tables)
        ]
        self.hosts = [Host(config, self.heard) for config in configs]
        self.tap = Tap(InlineEngine(self.hosts))

    def federation(self, analysis="train"):
        return Federation(self.tap, intent=Intent(analysis, self.study.settings))

    def train(self, federation=None, deliver=False):
        return fit(federation or self.federation(), self.study.columns, self.study.training, deliver=deliver)

    @property
    def answered(self):
        """The kinds of request to which some site gave more than a fault."""
        return {
            type(request)
            for asked, replies in self.tap.exchanges
            for request, *answers in zip(_opened(asked), *map(_opened, replies), strict=False)
            if request and not all(isinstance(answer, Fault) for answer in answers)
        }


def _opened(data):
    """The message, or those of a bundle."""
    message = wire.decode(data)
    return (
        [lane and wire.decode(lane) for lane in message.lanes] if isinstance(message, Bundle) else [message]
    )
