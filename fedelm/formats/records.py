"""The model, the checkpoint and the stream's two files. Never remove or rename a stored field."""

import io
from typing import Any

import numpy as np

from fedelm.formats.codec import pack_array
from fedelm.formats.record import ByName, Format, Record, Since
from fedelm.formats.table_records import COLUMNS, MARK, ROWS, SCHEMA

ENCODING = Record(
    "target_centres target_spreads",
    schema=SCHEMA,
    inputs=Record("role column level mean centre spread"),
    exposure=Since(2, None),
)
LAYER = Record(
    "weights biases activation", rules=Since(2, None, Record("conditions gains")), warp=Since(2, None)
)
OPTIONS = Record(
    "loss neurons activation scale relevance C lambda1 lambda2 norm max_neurons class_weight curvature "
    "holdout calibrate recipe precision seed",
    solver=Record("tol max_rounds stop absolute_tol rho alpha acceleration"),
    layer=Since(2, "random"),
    holdout_after=Since(2, None),
    where=Since(2, ()),
    exposure=Since(2, None),
)
FOLLOWING = Record("every forget window")
COUNTS = Record("training holdout skipped")
CANDIDATE = Record("scale C lambda1 neurons score scores")
SUMMARY = Record(
    "site_names scale C lambda1 objective gap converged primal_residual dual_residual gaps rounds holdout "
    "masked bytes_by_request seconds warnings revealed coefficients date exclusions findings history",
    True,
    options=OPTIONS,
    rows=COUNTS,
    candidates=CANDIDATE,
    update=Record("number previous", options=FOLLOWING),
    privacy=Since(2, None, Record("epsilon delta rho unit honest_sites sites")),
)

MODEL = Format(
    Record(
        "weights intercept sharpness",
        encoding=ENCODING,
        layer=LAYER,
        summary=SUMMARY,
        errors=Since(1, None),
        link=Since(2, "identity"),
        tilt=Since(2, None),
    ),
    latest=2,
)

_STATISTICS = Record(
    "mass means variances class_weights columns input_factors",
    encoding=ENCODING,
    rows=COUNTS,
    classes=Since(2, None),
    decision_weights=Since(2, ()),
    distributions=Since(2, None, Record("quantiles warp steps links cases")),
)
_STAGE = Record("Z", layer=LAYER, candidate=CANDIDATE)
CHECKPOINT = Format(
    Record(
        "sites data sharpness Z stream=course",
        columns=COLUMNS,
        options=OPTIONS,
        following=FOLLOWING,
        candidates=CANDIDATE,
        stream=Record(
            "id=stream number statistics=pool covariance Z",
            statistics=_STATISTICS,
            layer=LAYER,
            model=MODEL.record,
            held=Since(2, None, Record("reason usual rows losses", model=MODEL.record)),
        ),
        labels=Since(2, b""),
        counted=Since(2, False),
        granting=Since(2, ()),
        changed=Since(2, ()),
        constant=Since(2, None),
        errors=Since(2, None),
        growth=Since(
            2, None, Record("number idle", simple=_STAGE, baseline=CANDIDATE, latest=_STAGE, best=_STAGE)
        ),
    ),
    latest=2,
)
"""A batch run's `OUT.checkpoint` and a stream's `OUT.stream`."""


def _repacked(stored: Any) -> Any:
    """Version 1 of a site's state holds its arrays in NumPy's own format."""
    if isinstance(stored, dict):
        return {key: _repacked(value) for key, value in stored.items()}
    is_array = isinstance(stored, bytes) and stored.startswith(np.lib.format.MAGIC_PREFIX)
    return pack_array(np.load(io.BytesIO(stored), allow_pickle=False)) if is_array else stored


STREAM_STATE = Format(
    Record(
        "stream terms number holdout ranges labels counts product sizes offered unnamed=strays",
        schema=SCHEMA,
        recent=ROWS,
        held=ROWS,
        unnamed=ROWS,
        review=Record("rows errors confusion histograms log_loss counts outside"),
        fences=Since(2, None, Record("extent counts exposure ages prints", doubted=ROWS)),
        witnesses=Since(2, None, Record("", earlier=ROWS, fresh=ROWS)),
    ),
    latest=2,
)
SITE_STATE = Format(
    Record("state=holdings", state=STREAM_STATE.record, marks=ByName(MARK), set_aside=Since(2, 0)),
    latest=2,
    earliest=2,
    migrate=_repacked,
)
"""A following site's `stream.state`. A pickled estimator holds the inner record alone."""
