"""The sum of the lengths of the rows' residuals. It discounts an outlying row as a whole."""

from fedelm.losses.robust import Robust

LOSS = Robust("l21", r=2)
