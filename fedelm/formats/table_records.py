"""What the stored files say about tables. Never remove or rename a stored field; add one with `Since`."""

from fedelm.formats.record import Record

COLUMNS = Record("target task ignore categorical missing positive weight group")
SCHEMA = Record(
    "task targets classes",
    options=COLUMNS,
    features=Record("name kind levels parts date_order"),
    left_out=Record("name reason"),
)
ROWS = Record("numbers levels targets weights draw")
MARK = Record("size digest rows lines", dialect=Record("separator columns decimal"))
