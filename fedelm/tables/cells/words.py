"""What a text cell may be: missing, a number or a label, whatever its letter case or spacing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Array, Mask
from fedelm.tables.cells.conversions import mask, matches
from fedelm.tables.cells.numerals import Notation, read_numbers
from fedelm.tables.dictionary import UNDECLARED, Field

_ABSENT = ("", "?", "NA", "N/A", "n.a.", "NaN", "-NaN", "NULL", "<NA>", "NaT", "\\N")
_SPREADSHEET = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
_TRANSLATED = ("#NV", "#WERT!", "#N/D", "#VALEUR!", "#¡VALOR!", "#¡DIV/0!", "#ERROR!")
MISSING_WORDS = pa.array(
    [spelling for word in (*_ABSENT, *_SPREADSHEET, *_TRANSLATED) for spelling in (word, word.lower())]
)
_TRUTHS = pa.array(["false", "true"])
SPACE = r"[\s\pZ\x{200b}\x{feff}]"
"""In RE2's syntax, any character that shows as a space or as nothing."""
EXACT_INTEGERS = 2.0**53


@dataclass(frozen=True)
class Words:
    """The distinct texts of a column, each read once."""

    texts: pa.Array
    """Trimmed, with single spaces inside."""
    lower: pa.Array
    numbers: Array
    """NaN where a text is not a number. False and true are 0 and 1."""
    truths: Mask
    unsettled: Mask
    """Numbers such as 1,234, in a file that does not show its decimal mark."""
    literal: bool = False
    """Whether the texts are declared to be text, so that `01234` is not `1234`."""
    cased: bool = False
    """Whether declared levels differ in no more than their letter case, as `Aa` and `AA` do."""

    @classmethod
    def read(cls, texts: pa.Array, notation: Notation) -> "Words":
        texts = pc.replace_substring_regex(texts.fill_null(""), f"{SPACE}+", " ")
        texts = pc.utf8_trim_whitespace(texts)
        lower = pc.utf8_lower(texts)
        numbers, unsettled = read_numbers(lower, notation)
        truth = pc.index_in(lower, _TRUTHS)
        truths = mask(truth.is_valid())
        numbers[truths] = truth.drop_null().to_numpy()
        return cls(texts, lower, numbers, truths, unsettled)

    def declared(self, field: Field) -> "Words":
        """The same texts in a column of this field."""
        return replace(self, literal=True, cased=_is_cased(field.levels)) if field.type == "string" else self

    @cached_property
    def absent(self) -> Mask:
        return mask(pc.is_in(self.lower, MISSING_WORDS))

    @cached_property
    def keys(self) -> pa.Array:
        """Equal for two spellings of one label: `Yes`, `YES` and `yes.`; `1` and `1.0`."""
        if self.cased:
            return pc.utf8_normalize(self.texts, "NFKD")
        # Upper case first, so that both Greek small sigmas end as one.
        keys = pc.utf8_normalize(pc.utf8_lower(pc.utf8_upper(self.lower)), "NFKD")
        keys = pc.replace_substring_regex(keys, r"([^.])\.$", r"\1")
        numeric = (np.abs(self.numbers) < EXACT_INTEGERS) & (not self.literal)
        return pc.if_else(numeric, pa.array(self.numbers + 0.0).cast(pa.string()), keys)

    @cached_property
    def spellings(self) -> pa.Array:
        """The labels as they are shown. A number sheds its notation, so that it reads the same anywhere."""
        if self.literal:
            return self.texts
        return pc.if_else(np.isfinite(self.numbers) & matches(self.texts, "[.,+]"), self.keys, self.texts)


@lru_cache(maxsize=4096)
def given(texts: tuple[str, ...], field: Field = UNDECLARED) -> Words:
    """Labels or codes from an option or a schema."""
    return Words.read(pa.array(texts, pa.string()), Notation.PLAIN).declared(field)


def missing_words(field: Field) -> tuple[str, ...]:
    """The texts that stand for a missing cell in a column of this field."""
    levels = set(given(field.levels).lower.to_pylist())
    usual = MISSING_WORDS.to_pylist() if field.usual_missing else [""]
    return (*(word for word in usual if word.lower() not in levels), *field.missing)


def keys_of(labels: tuple[str, ...], field: Field = UNDECLARED) -> list[str]:
    return list(given(labels, field).keys.to_pylist())


def keyed(labels: tuple[str, ...], field: Field = UNDECLARED) -> dict[str, str]:
    return dict(zip(keys_of(labels, field), labels, strict=True))


@lru_cache(maxsize=4096)
def _is_cased(levels: tuple[str, ...]) -> bool:
    return len(replace(given(levels), literal=True).keys.unique()) < len(levels)


def in_order(labels: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """The spellings of labels, each given after its key: numbers by value, then words by alphabet."""
    pairs = list(labels)
    numbers = np.nan_to_num(given(tuple(key for key, _ in pairs)).numbers, nan=np.inf)
    return tuple(text for _, (_, text) in sorted(zip(numbers.tolist(), pairs, strict=True)))
