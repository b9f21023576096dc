"""Recording what crosses the wire, and spoiling it."""

import msgspec

from fedelm.federation.protocol import wire

ODD_VALUES = [
    *(None, True, -1, 0, 1, 7, 2**31, 2**63 - 1, -1e300, 1e300, float("nan"), float("inf")),
    *("", "x", "\x1b[2J", "x" * 5000, b"", b"\xff" * 8, b"\xff" * 32, [], [[]], {}, {"fields": {}}),
    *([[0, 10**12], b""], [[10**6, 10**6], b""], [[], bytes(8)], [[1] * 40, bytes(8)], [[-1], bytes(8)]),
    msgspec.msgpack.Ext(1, b"\x80\x04N."),
]


class Tap:
    """An engine that keeps each request and the replies to it."""

    def __init__(self, engine):
        self.engine, self.sites, self.exchanges = engine, engine.sites, []

    def exchange(self, request):
        replies = [reply for _, reply in sorted(self.engine.arrivals(request))]
        self.exchanges.append((request, replies))
        return replies

    def arrivals(self, request):
        return enumerate(self.exchange(request))

    @property
    def traffic(self):
        return b"".join(request + b"".join(replies) for request, replies in self.exchanges)

    def first_of_each_kind(self):
        kinds = [type(wire.decode(request)) for request, _ in self.exchanges]
        return {kind: kinds.index(kind) for kind in kinds}


def garbled(data, random):
    """The message cut short, with bytes changed, or (most often) with one value anywhere in it replaced."""
    way = random.randrange(6)
    if way == 0:
        return data[: random.randrange(len(data))]
    if way == 1:
        changed = bytearray(data)
        for _ in range(3):
            changed[random.randrange(min(len(data), 400))] ^= random.randrange(1, 256)
        return bytes(changed)
    tree = msgspec.msgpack.decode(data)
    holder, key = random.choice(list(_places(tree)))
    if way == 2:
        del holder[key]
    elif way == 3 and isinstance(holder[key], list | bytes | str):
        holder[key] = holder[key] * random.choice([0, 2, 300])
    else:
        holder[key] = random.choice(ODD_VALUES)
    return msgspec.msgpack.encode(tree)


def _places(tree):
    for key in tree if isinstance(tree, dict) else range(min(len(tree), 3)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _places(tree[key])
