"""What a column's name suggests of its part in a table, and what a label suggests of its meaning."""

import re
from collections.abc import Collection


def _named(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("NUMBER", "( ?(id|no|nr|num|number|code|key|name))?"))


PERSON = _named(
    r"(patient|pat|subject|subj|participant|proband|respondent|person|individual|customer|client|user|member"
    r"|student|pupil|employee|donor|player|speaker|household|family)NUMBER|(usubj|p)id|mrn|ssn|e ?mail"
)
THING = _named(
    r"(unit|engine|machine|device|sensor|meter|asset|vehicle|turbine|pump|motor|bearing|battery|cell|serial"
    r"|batch|run|animal|mouse|rat|cow|plant|tree|plot|child|driver|account|case|sample|specimen|record"
    r"|cluster|group|session)NUMBER"
)
"""These may also name a kind or a size, so they need a second sign."""
IDENTIFIER = _named(r"(.* )?(id|identifier|uuid|guid)NUMBER|id .*")
TIME = _named(
    r"t|ts|(.* )?(time|timestamp|datetime|date|epoch|second|minute|hour|day|week|period|step|elapsed)s?NUMBER"
)
CLOCK = _named(r"(t|ts|time|day|week|period|step|time ?step|tick)( index)?NUMBER")
"""Unlike `hours` or `cooking time`, these are seldom a length of time."""
STEP = _named(
    rf"{TIME.pattern}|(.* )?(cycle|visit|wave|month|quarter|year|round|trial|rep|replicate)s?NUMBER"
)
"""What numbers the rows of one subject."""
BIRTH = _named(r".*\b(dob|born|birth(day|date)?)\b.*")
CALENDAR = ("year", "month", "day", "hour", "minute")
DATE = _named(r".*\b(date|datum|fecha|dob|born|birth(day|date))\b.*")
IDENTIFYING = _named(
    r"(.* )?(id|identifier|uuid|guid|mrn|ssn)( (no|nr|num|number))?|id .*"
    r"|((first|last|full|given|family|patient|customer|user) ?)?name|surname|e ?mail( address)?"
    r"|(tele)?phone( number)?|(patient|subject|record|customer|user|person|sample|case)id"
)
"""These are no input, whether or not their values recur."""
SUBJECT = _named(r"(subject|patient|participant|record|sample|case) ?(no|nr|num|number)?")
COUNTER = _named(
    rf"|{SUBJECT.pattern}|unnamed ?\d+|no|nr|num|number|index|idx|row ?(names?)?|obs|serial|s ?no"
    r"|(row|line|record|case|serial|sample|patient|subject|account|code|sample code|s[lr]) ?"
    r"(no|nr|num|number|index)"
)

MARK = re.compile(
    r"\.[a-z_]?|-+|\?+|\*+|#.*|unk(nown)?|missing|refused|declined|pending|(don.?t|do not) know|n\.?d"
    r"|not (known|recorded|available|applicable|stated|done|assessed|reported)|no (data|answer)"
)
SYNONYMS = ({"1", "yes", "y", "positive", "pos"}, {"0", "no", "n", "negative", "neg"})
_CODE = re.compile(r"-?(9+|9+[78]|77+|88+)|-[78]")


def words_of(name: str) -> str:
    """
    >>> words_of("PatientID"), words_of("engine_#")
    ('patient id', 'engine no')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("#", " no"))
    return " ".join(re.findall(r"[^\W_]+", spaced)).lower()


def is_named(name: str, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(words_of(name)) for pattern in patterns)


def marks_of_missing(keys: Collection[str]) -> list[str]:
    """Of the labels' keys, those such as `.a`, `unknown` and 99, if there are two classes without them."""
    whole = [int(key) for key in keys if re.fullmatch(r"-?\d{1,18}", key)]

    def apart(code: int) -> bool:
        usual = [other for other in whole if not _CODE.fullmatch(str(other))]
        # A 9 is an ordinary class too, unless the others are answers that run from 0 or 1.
        answers = code != 9 or max(usual, default=0) <= len(usual)
        return answers and all(abs(other - code) > 2 for other in usual)

    marks = [key for key in keys if MARK.fullmatch(key) or (_CODE.fullmatch(key) and apart(int(key)))]
    return marks if len(keys) - len(marks) >= 2 else []
