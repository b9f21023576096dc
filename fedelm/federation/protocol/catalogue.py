"""How a request is declared. The other modules here hold the declarations, and any other request is refused.

The wire, a site's guard, its audit log, the report and the threat model all read from a declaration.

A site answers most requests with sums: arrays added up over its rows, whose shapes the request alone
decides, by its `blank`. They leave as a `Share`, and the coordinator uses only their total.

Shapes: L neurons (the intercept first, if there is one), K problems solved together, m outputs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from fedelm.errors import ProtocolError
from fedelm.features.encoding import Encoding
from fedelm.federation.protocol.checks import Check, counted_rows
from fedelm.federation.protocol.intent import TRAINING, Analysis
from fedelm.federation.protocol.limits import (
    MAX_MESSAGE_BYTES,
    check_encoding,
    check_network,
    check_options,
    check_schema,
)
from fedelm.federation.protocol.replies import Share
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.network import Model
from fedelm.tables.conditions import Condition
from fedelm.tables.expressions import Derived
from fedelm.tables.names import free_name
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

T = TypeVar("T")

PROTOCOL = 3
"""Raise it with any change to a message. A test notices one."""

Request: TypeAlias = Any
"""An instance of a class in the catalogue."""


@dataclass(frozen=True)
class Use:
    """What a request would have a site work on."""

    schema: Schema | None = None
    """The columns that it reads, if it names any. Otherwise it reads those that were admitted earlier."""
    neurons: int = 0
    within: tuple[Any, ...] = ()
    """The requests that it carries, each of which must be admitted too."""
    columns: tuple[str, ...] = ()
    """Those that it reads beside the schema's."""

    @property
    def names(self) -> list[str]:
        """Every column that it names."""
        if not (schema := self.schema):
            return [*self.columns]
        features, options = (feature.name for feature in schema.features), schema.options
        return [
            *self.columns,
            *schema.targets,
            *features,
            *options.group,
            *filter(None, [options.weight, options.time, options.duration]),
        ]


def carried(request: Request) -> Use:
    """What the request's own fields name, so that a new one is held to the rules without saying so."""
    parts = _parts(request)
    schemas = [part.schema if isinstance(part, Encoding | Model) else part for part in parts]
    layers = [part.layer if isinstance(part, Model) else part for part in parts]
    return Use(
        next((schema for schema in schemas if isinstance(schema, Schema)), None),
        max((layer.neurons for layer in layers if isinstance(layer, HiddenLayer)), default=0),
        columns=tuple(part.column for part in parts if isinstance(part, Condition)),
    )


def derived_in(request: Request) -> set[Derived]:
    """The expressions that its fields hold, whether or not it uses them."""
    schemas = (part.schema if isinstance(part, Encoding | Model) else part for part in _parts(request))
    options = (part.options if isinstance(part, Schema) else part for part in schemas)
    return {each for part in options if isinstance(part, ColumnOptions) for each in part.derive}


def within_limits(request: Request) -> None:
    """The limits on what the request carries, and then any `check` of its own."""
    for part in _parts(request):
        match part:
            case Model():
                check_network(part.encoding, part.layer)
            case Encoding():
                check_encoding(part)
            case Schema():  # That of a cohort or a private run may lack a target.
                spare = free_name("target", [feature.name for feature in part.features])
                check_schema(replace(part, targets=part.targets or (spare,)))
            case ColumnOptions():
                check_options(part)
    if hasattr(request, "check"):
        request.check()


def _parts(request: Request) -> list[object]:
    return [part for held in vars(request).values() for part in (held if type(held) is tuple else [held])]


@dataclass(frozen=True)
class Extra:
    """A part of a reply that only some requests ask for."""

    reveals: str
    grant: str | None = None
    asked: Callable[[Any], bool] | None = None
    """By default, whether the reply's field of the same name holds anything."""


@dataclass(frozen=True, kw_only=True)
class Declaration:
    name: str
    """On the wire, in audit logs and in reports."""
    reveals: str
    """One plain sentence on what the reply, or the total of the replies, shows."""
    reply: type = Share
    grant: str | None = None
    """The rule of a site's policy that must be true, if there is one."""
    admit: tuple[Check, ...] = ()
    release: tuple[Check, ...] = (counted_rows,)
    """What must pass before any work, and before the reply leaves."""
    limits: Callable[[Any], None] = within_limits
    """Refuses a request that is too large or does not hold together, as it is decoded."""
    uses: Callable[[Any], Use] = carried
    alone: bool = False
    """Whether it may be asked of one site alone."""
    metered: bool = True
    """Whether its sums count towards `max_exchanges`."""
    extras: Mapping[str, Extra] = field(default_factory=dict)
    serves: tuple[Analysis, ...] = TRAINING
    """The analyses that ask for it. Under a study, no other may."""
    narrow: tuple[str, ...] = ()
    """The fields of the reply that travel in the narrow fixed-point form."""
    max_bytes: int = MAX_MESSAGE_BYTES

    @property
    def parts(self) -> "list[Declaration | Extra]":
        """Each may need a grant, and says what it reveals."""
        return [self, *self.extras.values()]

    def parts_of(self, request: Any) -> "list[Declaration | Extra]":
        return [self, *self.extras_of(request).values()]

    def extras_of(self, request: Any) -> dict[str, Extra]:
        """Those that this request asks for."""
        blank = vars(request.blank()) if self.extras else {}
        return {
            name: extra
            for name, extra in self.extras.items()
            if (extra.asked(request) if extra.asked else blank[name].size)
        }


CATALOGUE: dict[type, Declaration] = {}
REQUESTS: dict[str, type] = {}
"""The same classes, by their declared names."""


def declare(name: str | None = None, **parts: Any) -> Callable[[type[T]], type[T]]:
    """Enter a class in the catalogue, with the fields of its `Declaration`."""

    def entered(kind: type[T]) -> type[T]:
        CATALOGUE[kind] = Declaration(name=name or kind.__name__, **parts)
        REQUESTS[CATALOGUE[kind].name] = kind
        return kind

    return entered


def declaration_of(request: object) -> Declaration:
    if type(request) not in CATALOGUE:
        raise ProtocolError(
            f"{type(request).__name__} is not in the catalogue of requests, so it is refused."
        )
    return CATALOGUE[type(request)]


def with_those_within(request: object) -> list[Any]:
    return [request, *declaration_of(request).uses(request).within]
