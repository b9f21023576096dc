"""Served sites, with their rules, in the test's own process."""

import pyarrow.csv

from fedelm.events import Notice
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.host import Host
from fedelm_sites.hosting.policy import Policy
from federations import settings
from garbling import Tap

_LATER_GRANTS = (
    "growth",
    "intervals",
    "calibration",
    "describe",
    "explain",
    "monitoring",
    "private",
    "adjustment",
    "renewal",
    "survival",
    "sandwich",
    "review",
    "units",
)
WITHHELD_BY_VERSION_1 = {f"allow_{name}": False for name in _LATER_GRANTS}

OF_TWO = Policy(min_sites=2)
"""Most tests have two sites, and grant that."""


class Heard:
    """An observer."""

    def __init__(self):
        self.events = []

    def __call__(self, event):
        self.events.append(event)

    @property
    def text(self):
        return "\n".join(event.text for event in self.events if isinstance(event, Notice))


def config_of(folder, name, table, rules=None, **fields):
    data, policy = folder / f"{name}.csv", folder / f"{name}.toml"
    pyarrow.csv.write_csv(table, data)
    if rules is not None:
        policy.write_text(rules)
        fields["policy"] = policy
    return SiteConfig(**{"name": name, "data": data, "served": True, "defaults": OF_TWO} | fields)


class Hosted:
    """Sites s0, s1, ... The rules and fields are the first site's; `others` are the rules of the rest."""

    def __init__(self, folder, tables, rules=None, others=None, **fields):
        configs = [config_of(folder, "s0", tables[0], rules, **fields)]
        configs += [config_of(folder, f"s{j}", table, others) for j, table in enumerate(tables[1:], 1)]
        self.heard = [Heard() for _ in configs]
        self.hosts = list(map(Host, configs, self.heard))
        self.tap = Tap(InlineEngine(self.hosts))

    def federation(self, masked=True):
        federation = Federation(self.tap, masked=masked)
        federation.begin()
        return federation

    def train(self, masked=True, **options):
        size = {} if options.get("layer") == "linear" else {"neurons": 20}
        model = fit(Federation(self.tap, masked=masked), *settings(**size | {"tol": 0.01} | options))
        for host in self.hosts:
            host.wait()
        return model
