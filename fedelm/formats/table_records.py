"""What the stored files say about tables. Never remove or rename a stored field; add one with `Since`."""

from fedelm.formats.record import Record, Since

_DICTIONARY = Record(
    "missing",
    fields=Record(
        "name type levels minimum maximum required unique missing usual_missing format decimal true false"
    ),
)
COLUMNS = Record(
    "target task ignore categorical missing positive weight group",
    dictionary=Since(2, None, _DICTIONARY),
    missing_flags=Since(2, True),
)
SCHEMA = Record(
    "task targets classes",
    options=COLUMNS,
    features=Record("name kind levels parts date_order", duration=Since(2, False)),
    negative=Since(2, ()),
    left_out=Record("name reason"),
)
ROWS = Record("numbers levels targets weights draw")
MARK = Record(
    "size digest rows lines",
    dialect=Record("separator columns decimal"),
    trail=Since(2, None, Record("rows first last landmarks broken")),
    shared=Since(2, False),
    torn=Since(2, 0),
)
