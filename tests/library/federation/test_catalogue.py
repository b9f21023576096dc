import hashlib
import json
import re
from dataclasses import fields, is_dataclass, make_dataclass, replace
from pathlib import Path
from typing import get_args, get_origin

import msgspec
import numpy as np
import pytest

from fedelm.errors import PolicyError, ProtocolError
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import CATALOGUE, PROTOCOL, REQUESTS
from fedelm.federation.protocol.columns import Describe
from fedelm.federation.protocol.opening import Hello
from fedelm.federation.protocol.replies import Reply, Share
from fedelm.federation.site.site import HANDLERS, Site
from fedelm.formats.codec import seal
from fedelm.losses import LOSSES
from fedelm.options import LossName, RobustName
from fedelm.tables.options import ColumnOptions
from fedelm.tables.readers.sources import open_source
from fedelm_sites.hosting.guard import Guard
from fedelm_sites.hosting.policy import Policy
from federations import blobs

PRIVACY = Path(__file__).parents[3] / "docs" / "privacy.md"
MESSAGES = {2: "d5cadf3a50a5a3ac", 3: "0c44695b36a4d5a6"}
"""The digest of each protocol's messages. Add a line for a new protocol, and never change an old one."""


def layout(kind):
    """A type with all that it holds, in a form that does not depend on where it is defined."""
    if is_dataclass(kind):
        return [(field.name, layout(field.type)) for field in fields(kind)]
    if get_origin(kind) is np.ndarray:
        return "array"
    return [layout(part) for part in get_args(kind)] or getattr(kind, "__name__", repr(kind))


def test_the_protocol_changes_with_any_message():
    sums = {
        name: kind.blank.__annotations__["return"]
        for name, kind in REQUESTS.items()
        if hasattr(kind, "blank")
    }
    described = [
        (name, layout(kind), layout(sums.get(name)), CATALOGUE[kind].narrow)
        for name, kind in sorted(REQUESTS.items())
    ]
    digest = hashlib.sha256(json.dumps([described, layout(Reply)]).encode()).hexdigest()[:16]
    assert MESSAGES[PROTOCOL] == digest


@pytest.mark.parametrize("kind", CATALOGUE)
def test_a_request_has_a_handler_and_its_line_in_the_threat_models_listing(kind, capsys):
    entry = CATALOGUE[kind]
    assert entry.reply is not Share or HANDLERS[kind]
    exec(re.search(r"```python\n(.*?)```", PRIVACY.read_text(), re.DOTALL)[1], {})
    lines = capsys.readouterr().out.splitlines()
    for part in entry.parts:
        assert part.reveals.endswith(".") and f"{entry.name} {part.reveals} {part.grant or ''}" in lines


def test_what_is_not_declared_is_refused():
    guard = Guard(Policy(), Site(open_source(blobs(20))))
    for request in (
        make_dataclass("Peek", [])(),
        make_dataclass("Wider", [], bases=(Hello,), frozen=True)(1),
    ):
        for gate in guard.admit, wire.encode:
            with pytest.raises(ProtocolError, match="not in the catalogue"):
                gate(request)


def test_a_rule_that_the_policy_lacks_grants_nothing(monkeypatch):
    monkeypatch.setitem(CATALOGUE, Hello, replace(CATALOGUE[Hello], grant="allow_more"))
    with pytest.raises(PolicyError, match="allow_more"):
        Guard(Policy(), Site(open_source(blobs(20)))).admit(Hello(PROTOCOL))


@pytest.mark.parametrize("place", [lambda body: body, lambda body: body["columns"]])
def test_a_field_that_this_end_does_not_know_is_refused(place):
    name, body = msgspec.msgpack.decode(wire.encode(Describe(ColumnOptions(target=("y",)))))
    place(body)["noise"] = 1.0
    with pytest.raises(ProtocolError, match=r"'noise'.*upgrade"):
        wire.decode(seal(name, body))


def test_the_options_name_every_loss():
    assert get_args(LossName) == tuple(loss.name for loss in LOSSES.values())
    assert set(get_args(RobustName)) == {name for name, loss in LOSSES.items() if loss.robust}
