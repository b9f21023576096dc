"""What a column's name suggests of its part in a table."""

import re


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


def words_of(name: str) -> str:
    """
    >>> words_of("PatientID"), words_of("engine_#")
    ('patient id', 'engine no')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("#", " no"))
    return " ".join(re.findall(r"[^\W_]+", spaced)).lower()


def is_named(name: str, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(words_of(name)) for pattern in patterns)
