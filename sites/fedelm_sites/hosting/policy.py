"""A site's own rules, and the TOML file that sets them."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import msgspec

from fedelm.errors import InputError, PolicyError, require
from fedelm.model.private import DELTA, check_guarantee
from fedelm.options.reading import read_toml
from fedelm.tables.names import suggest
from fedelm.tables.options import Disclosure

FORMAT_VERSION = 3
OF_BUDGET = ("total_delta", "honest_sites", "unit", "ledger")


def _grant(default: bool, without: str, otherwise: str = "Leave this site out", since: int = 1) -> Any:
    """A rule that grants requests: what the site does `without` it, and how a run can do so too.

    A file of a version before `since` grants it only by name: an upgrade never widens what a site sends.
    """
    return field(default=default, metadata={"refusal": (without, otherwise), "since": since})


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Each field is a rule, and a key of the file. The defaults are those of a served site.

    What a grant lets out is told by the requests that name it, in the catalogue.
    """

    min_rows: int = 10
    """Rows at the site; when replies are not masked, also in each fold and holdout that has any."""
    min_level_count: int = 5
    """A level or class is named only if this many people have it."""
    max_levels: int = 100
    """A column with more distinct values names none of them."""
    allow_gram: bool = _grant(False, "keeps its Gram matrix at home", "Use --curvature moments")
    allow_relevance: bool = _grant(True, "sums nothing by class but the weights", "Use --no-relevance")
    allow_growth: bool = _grant(True, "sums nothing for growing a layer", "Use --layer random", since=2)
    allow_intervals: bool = _grant(True, "sends no histogram of errors", "Use --no-calibrate", since=2)
    allow_calibration: bool = _grant(
        True, "sums nothing by threshold or by prediction", "Leave out --threshold", since=2
    )
    allow_describe: bool = _grant(True, "sums nothing for describing its columns", since=2)
    allow_explain: bool = _grant(True, "sums nothing for explaining a model", since=2)
    allow_monitoring: bool = _grant(True, "sums nothing for checking a stream's updates", since=2)
    allow_renewal: bool = _grant(True, "keeps a stream to its first layer", since=3)
    allow_private: bool = _grant(True, "sums nothing with noise", "Leave out --epsilon", since=2)
    allow_adjustment: bool = _grant(True, "sums nothing for adjusting a regression for site", since=3)
    allow_survival: bool = _grant(True, "sums nothing between times", "Leave out --duration", since=3)
    allow_sandwich: bool = _grant(True, "sums nothing for robust errors", "Use --no-sandwich", since=3)
    allow_review: bool = _grant(True, "does not compare its columns with the other sites'", since=3)
    allow_units: bool = _grant(True, "says nothing of what it holds out, and tries no trend", since=3)
    allow_where: bool = _grant(False, "lets no condition choose among its rows", "Leave out --where")
    allow_time_split: bool = _grant(
        False, "lets no time divide its rows", "Use --holdout in place of --holdout-after"
    )
    allow_by_site: bool = _grant(
        False, "shows no figures of one site alone", "Leave out --by-site and --leave-site-out"
    )
    allow_leave_out: bool = _grant(
        False, "joins no training that leaves a site out", "Leave out --leave-site-out"
    )
    allow_site_changes: bool = _grant(
        False, "keeps a run to the sites that it began with", "Bring the same sites"
    )
    """Each of these five can expose a part of the rows, or one site's own figures, whatever the masks."""
    allow_differences: bool = False
    """A run that differs from an earlier one by a few people or, under a study, by a few sites."""
    require_masking: bool = True
    min_sites: int = 3
    """This one included. Of two, each could take its own part from a total and be left with the other's."""
    columns: tuple[str, ...] | None = None
    """The only columns that may be described or used."""
    max_layer_size: int = 5_000
    """Neurons drawn, before any is pruned."""
    max_exchanges: int = 20_000
    """Requests for sums in one run: enough for tuning and then the slowest solve."""
    total_epsilon: float | None = None
    """A privacy budget for all runs together. With one, the site sends nothing but noisy sums."""
    total_delta: float = DELTA
    honest_sites: int = 1
    """The sites whose noise together the budget counts on. With 1 it trusts no one else."""
    unit: tuple[str, ...] = ()
    """The columns that name whom the budget protects. Without any, it protects each row."""
    ledger: str | None = None
    """The file that keeps the budget's account. By default it lies in the site's state."""

    @property
    def disclosure(self) -> Disclosure:
        return Disclosure(
            min_level_count=self.min_level_count, max_levels=self.max_levels, columns=self.columns
        )

    def check_grant(self, rule: str) -> None:
        """Refuse under a rule that is false, or that this policy does not have."""
        if not hasattr(self, rule):
            raise PolicyError(f"The site has no rule `{rule}`, so it refuses: upgrade fedelm there.")
        if getattr(self, rule) is False:
            reason, otherwise = self.__dataclass_fields__[rule].metadata["refusal"]
            raise refusal(rule, reason, f"{otherwise}, or set it to true")

    def as_toml(self, only: Collection[str] = ()) -> list[str]:
        rules = [item for item in asdict(self).items() if self.total_epsilon or item[0] not in OF_BUDGET]
        rules = [item for item in rules if item[0] in only or not only]
        return [
            f"{rule} = {msgspec.json.encode(value).decode()}" for rule, value in rules if value is not None
        ]


def refusal(rule: str, reason: str, remedy: str) -> PolicyError:
    return PolicyError(f"The site's rule `{rule}` {reason}. {remedy} in the site's --policy file.")


def read_policy(path: Path, defaults: Policy) -> Policy:
    """A rule that the file leaves out keeps its default. A misspelt one is an error, never ignored."""
    _, written = read_toml(path, "--policy")
    version = written.pop("version", 2 if "total_epsilon" in written else 1)
    require(
        version in range(1, FORMAT_VERSION + 1),
        f"The policy {path} has a version that this fedelm does not know: correct it, or upgrade fedelm.",
    )
    later = [each.name for each in fields(Policy) if version < each.metadata.get("since", 1)]
    withheld: dict[str, Any] = dict.fromkeys(later, False)
    policy = policy_from(written, replace(defaults, **withheld), f"The policy {path}")
    return replace(policy, ledger=policy.ledger and str(path.parent / Path(policy.ledger).expanduser()))


def policy_from(written: dict[str, Any], defaults: Policy, where: str) -> Policy:
    rules = [each.name for each in fields(Policy)]
    for name in written:
        hint = suggest(name, rules, noun="rules")
        require(name in rules, f"{where} has no rule {name!r}. {hint}")
    try:
        policy = msgspec.convert(asdict(defaults) | written, Policy)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {str(error).replace('$.', '')}. Correct it.") from None
    for name, value in written.items():
        counts = type(getattr(policy, name)) is int
        require(not counts or value >= 1, f"{where}: {name} must be at least 1.")
        require(
            name not in OF_BUDGET or "total_epsilon" in written,
            f"{where}: {name} is part of a budget. Add total_epsilon, or remove it.",
        )
    require(policy.columns != (), f"{where} lists no columns: name some, or remove the rule.")
    if policy.total_epsilon is not None:
        check_guarantee(policy.total_epsilon, policy.total_delta, f"{where}: total_")
    return policy
