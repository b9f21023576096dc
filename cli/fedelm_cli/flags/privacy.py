"""The flags for `PrivacyOptions`."""

from fedelm.model.private import DELTA
from fedelm_cli.flags import Flag, Group
from fedelm_cli.flags.columns import split_at_commas

_TITLE = "Differential privacy"

PRIVACY = Group(
    _TITLE,
    Flag("epsilon", float, "Have the sites add noise for this guarantee, like 1. Lower is safer.", "X"),
    Flag("delta", float, "Keep it well below 1 over the number of rows.", "X", default=DELTA),
    Flag(
        "honest_sites",
        int,
        "The sites whose noise together must be enough. With 1, each site's own is.",
        "K",
        default="all but one, or as the sites' budgets ask",
    ),
)

UNIT = Group(
    _TITLE,
    Flag(
        "group",
        list[str],
        "Protect the rows that agree in these columns as one.",
        "COL,...",
        default="as in the training",
        convert=split_at_commas,
    ),
)
