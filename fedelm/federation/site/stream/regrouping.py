"""Any site's answer to a change of partners. Its guard has decided by then."""

import numpy as np

from fedelm.federation.protocol.streaming import Regroup, Regrouped
from fedelm.federation.site.epoch import Epoch, handle


@handle.register
def _regroup(request: Regroup, epoch: Epoch) -> Regrouped:
    return Regrouped(np.ones(1))
