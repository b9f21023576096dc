"""The flags for following data that grows."""

from pathlib import Path

from fedelm.options import StreamOptions
from fedelm_cli.flags import Flag, Group

_TITLE = "Streaming"

FOLLOWING = Group(
    _TITLE,
    Flag("follow", bool, "Keep running, and publish a new model as rows arrive."),
    Flag("every", int, "Wait for this many new rows.", "ROWS", default=StreamOptions.every),
    Flag("forget", float, "Multiply older rows' weight by this at each update, like 0.9.", "FACTOR"),
    Flag(
        "window",
        int,
        "The latest rows that a site keeps for a robust loss, and for the holdout.",
        "ROWS",
        default=StreamOptions.window,
    ),
    Flag("refit", bool, "Start the stream over, on all rows."),
    Flag("state", Path, "Where local sites store their statistics.", "FOLDER", default="OUT.sites"),
)
"""For `coordinate`."""

FOLLOWING_SITE = Group(
    _TITLE,
    Flag("follow", bool, "Take in new files, and rows appended to a file."),
    Flag("state", Path, "Where to remember earlier runs, and a stream.", "FOLDER", default="fedelm-state"),
)
"""For `serve-site`."""
