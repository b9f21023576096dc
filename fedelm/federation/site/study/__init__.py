"""What a site adds up for a study, beside training."""

from fedelm.federation.site.study import (  # noqa: F401  (They hold the handlers.)
    appraisal,
    influence,
    selection,
    survival,
    tabulation,
)
