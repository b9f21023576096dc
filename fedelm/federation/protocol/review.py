"""The requests by which each site checks its columns against the pooled figures, before any training."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.features.coding import Pooled, Question
from fedelm.features.encoding import Encoding, possible_inputs
from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.protocol.intent import TRAINING
from fedelm.federation.protocol.limits import LARGE, check_texts, sound
from fedelm.federation.protocol.replies import Reviewed
from fedelm.tables.limits import MAX_COLUMNS
from fedelm.tables.schema import Schema


@dataclass(frozen=True)
class Directions:
    votes: Array


@declare(
    reveals="For each input, at how many sites it clearly rises with the target, less those where it falls.",
    grant="allow_review",
    narrow=("votes",),
)
@dataclass(frozen=True)
class CountDirections:
    schema: Schema

    def blank(self) -> Directions:
        return Directions(np.zeros(len(possible_inputs(self.schema)) + len(self.schema.targets)))


@declare(
    reply=Reviewed,
    reveals="Unmasked: the columns that seem to hold a wild value or other codes than at the other sites,"
    " and any round or well-known factor between their units.",
    grant="allow_review",
    max_bytes=LARGE,
    alone=True,
    serves=(*TRAINING, "describe", "evaluate"),
)
@dataclass(frozen=True)
class Review:
    """With `questions`, the site only says which of them it confirms."""

    schema: Schema
    pooled: Pooled | None
    robust: bool = False
    """Whether the loss withstands wild targets."""
    questions: tuple[Question, ...] = ()
    trained: Encoding | None = None
    """That of a model which is to be scored. The site then compares its columns with those of training."""
    followed: tuple[float, float] | None = None
    """All sites' rows, and the sum of their durations, each taken up to a round time."""

    def check(self) -> None:
        check_texts([question.column for question in self.questions], MAX_COLUMNS, "questions")
        sound(not self.trained or self.trained.schema == self.schema)
        sound(all(question.factor > 0 for question in self.questions))
