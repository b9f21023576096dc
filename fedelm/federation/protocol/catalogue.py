"""How a request is declared. `messages` and `study` hold the declarations, and any other request is refused.

The wire, a site's guard, its audit log, the report and the threat model all read from a declaration.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fedelm.errors import ProtocolError
from fedelm.federation.protocol.intent import TRAINING, Analysis
from fedelm.federation.protocol.limits import MAX_MESSAGE_BYTES
from fedelm.tables.schema import Schema

T = TypeVar("T")


@dataclass(frozen=True)
class Use:
    """What a request would have a site work on."""

    schema: Schema | None = None
    """The columns that it reads, if it names any. Otherwise it reads those that the epoch has admitted."""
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
        return [*self.columns, *schema.targets, *features, *options.group, *filter(None, [options.weight])]


@dataclass(frozen=True)
class Extra:
    """A part of a reply that only some requests ask for."""

    reveals: str
    rule: str
    asked: Callable[[Any], bool] | None = None
    """By default, whether the reply's field of the same name holds anything."""


@dataclass(frozen=True, kw_only=True)
class Declaration:
    name: str
    """On the wire, in audit logs and in reports."""
    reply: type
    reveals: str
    """One plain sentence on what the reply, or the total of the replies, shows."""
    rule: str
    """The rule of a site's policy that admits it. One that is named `allow_...` must be true."""
    limits: Callable[[Any], None]
    """Refuses a request that is too large or does not hold together, before any work."""
    uses: Callable[[Any], Use]
    extras: Mapping[str, Extra] = field(default_factory=dict)
    serves: tuple[Analysis, ...] = TRAINING
    """The analyses that ask for it. Under a study, no other may."""
    narrow: tuple[str, ...] = ()
    """The fields of the reply that travel in the narrow fixed-point form."""
    max_bytes: int = MAX_MESSAGE_BYTES

    @property
    def parts(self) -> "list[Declaration | Extra]":
        """Each has a rule, and says what it reveals."""
        return [self, *self.extras.values()]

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


def names_no_column(request: object) -> Use:
    return Use()


def with_those_within(request: object) -> list[Any]:
    return [request, *declaration_of(request).uses(request).within]
