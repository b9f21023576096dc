"""What drives a model: a bar for each column's importance, and a chart of each one's effect."""

from fedelm.model.findings import Effect, Explanation
from fedelm.model.network import Model
from fedelm_cli.findings import name_of, settings_of
from fedelm_cli.report.charts import COLOURS, Axis, Chart, Line, Mark, Point, Strip, coloured, straight
from fedelm_cli.text import counted, figure, places_for, to_places

MOST_BARS, MOST_EFFECTS = 20, 9


def importance(explanation: Explanation) -> Strip:
    sizes = list(explanation.importance.items())
    places = places_for(sizes[0][1])
    rows = [
        (name, [Mark(size, "c0 bar", 0, size)], to_places(size, places)) for name, size in sizes[:MOST_BARS]
    ]
    note = (
        "How far a row's score moves, on average, when the column is given a typical value, "
        f"in {explanation.unit}. From {counted(explanation.rows, 'row')}."
    )
    note += f" These are the first {MOST_BARS} of {len(sizes):,} columns." * (len(sizes) > MOST_BARS)
    return Strip("Importance", Axis.over("", [0, sizes[0][1]]), rows, note)


def effects(model: Model, explanation: Explanation) -> list[Chart | Strip]:
    """All share one scale, so that a flat curve looks flat. Of several targets, the first is drawn."""
    shown, outputs = explanation.effects[:MOST_EFFECTS], explanation.outputs
    if model.schema.task == "regression":
        outputs, title = outputs[:1], f"Mean predicted {outputs[0]}"
    else:
        title = "Mean probability" if model.sharpness else "Mean score"
        if len(outputs) == 1:
            title += f" of {'class ' * bool(model.schema.classes and not model.baseline)}{outputs[0]}"
    if not shown or len(outputs) > COLOURS:
        return []
    drawn = [x for effect in shown for means in effect.predictions for x in means[: len(outputs)]]
    axis = Axis.over(title, drawn)
    curves = [_curve(effect, outputs, axis) for effect in shown if len(effect.values) > 2]
    return [*curves, *(_dots(effect, outputs, axis) for effect in shown if len(effect.values) <= 2)]


def _curve(effect: Effect, outputs: tuple[str, ...], axis: Axis) -> Chart:
    x = Axis.over(name_of(effect), effect.values)
    if effect.part not in (None, "year"):
        ticks = list(zip(effect.values, settings_of(effect), strict=True))
        x = Axis(x.title, effect.values[0], effect.values[-1], ticks)
    means = list(zip(effect.values, effect.predictions, strict=False))
    named = {
        output: [Point(value, own[at], f"{value:.10g}: {figure(own[at])}") for value, own in means]
        for at, output in enumerate(outputs)
    }
    lines = coloured(named)
    if effect.levels and len(outputs) == 1:
        gap = effect.predictions[-1][0]
        lines.append(straight((x.low, gap), (x.high, gap), name="When missing"))
    return Chart(name_of(effect), x, axis, lines)


def _dots(effect: Effect, outputs: tuple[str, ...], axis: Axis) -> Strip:
    names, alone = settings_of(effect), len(outputs) == 1
    places = places_for(axis.high - axis.low)
    rows = [
        (name, [Mark(means[at], f"c{at}") for at in range(len(outputs))], to_places(means[0], places) * alone)
        for name, means in zip(names, effect.predictions, strict=True)
    ]
    legend = [Line([], f"c{at}", output) for at, output in enumerate(outputs) if not alone]
    return Strip(name_of(effect), axis, rows, f"{axis.title}.", legend)
