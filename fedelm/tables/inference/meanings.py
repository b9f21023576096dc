"""Labels that stand for no value, and labels that mean the same."""

import re
from collections.abc import Mapping

MARK = re.compile(
    r"\.[a-z_]?|-+|\?+|\*+|#.*|unk(nown)?|missing|refused|declined|pending|(don.?t|do not) know|n\.?d"
    r"|not (known|recorded|available|applicable|stated|done|assessed|reported)|no (data|answer)"
)
SYNONYMS = ({"1", "yes", "y", "positive", "pos"}, {"0", "no", "n", "negative", "neg"})
_CODE = re.compile(r"-?(9+|9+[78]|77+|88+)|-[78]")


def marks_of_missing(counts: Mapping[str, int]) -> list[str]:
    """Of the labels' keys, those such as `.a`, `unknown` and 99, if there are two classes without them."""
    whole = [int(key) for key in counts if re.fullmatch(r"-?\d{1,18}", key)]

    def apart(code: int) -> bool:
        usual = [other for other in whole if not _CODE.fullmatch(str(other))]
        # A 9 is an ordinary class too, unless the others are answers that run from 0 or 1.
        answers = code != 9 or max(usual, default=0) <= len(usual)
        return answers and all(abs(other - code) > 2 for other in usual)

    marks = [key for key in counts if MARK.fullmatch(key) or (_CODE.fullmatch(key) and apart(int(key)))]
    return marks if len(counts) - len(marks) >= 2 else []
