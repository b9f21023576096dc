"""The sum of the absolute residuals. It discounts each outlying target on its own."""

from fedelm.losses.robust import Robust

LOSS = Robust("l1", r=1)
