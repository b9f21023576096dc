"""Kaplan-Meier curves."""

from fedelm.model.findings import Cohort
from fedelm_cli.report.charts import Axis, Chart, Line, Point

_SHARES = Axis.over("Share without the event", [0, 1])
_NOTE = "It is known at round times with at least 5 events between them, and drawn straight in between."


def survival_charts(cohort: Cohort | None, duration: str | None) -> list[Chart]:
    """The ticks are the times whose numbers at risk may be shown."""
    charts = []
    for curve in ((cohort and cohort.survival) or {}).values():
        own, low, high = (
            [Point(*point) for point in zip((0, *curve.times), (1, *shares), strict=True)]
            for shares in (curve.survival, curve.low, curve.high)
        )
        ticks = [(time, f"{time:,.12g} ({followed:,})") for time, followed in curve.at_risk]
        x = Axis(f"{duration} (number at risk)", 0, curve.times[-1], ticks)
        guides = [Line(low, "guide"), Line(high, "guide", "95% interval")]
        lines = [*guides, Line(own, "c0", "Kaplan-Meier estimate")]
        charts.append(Chart("Survival", x, _SHARES, lines, _NOTE, long=True))
    return charts
