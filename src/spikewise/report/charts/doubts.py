"""Whether the models' probabilities and doubts can be believed."""

from spikewise.report.charts.canvas import COLOURS, GUIDE, Chart, colours, label, legend_above, percentages
from spikewise.study.summary import Abstention, Summary


def reliability(summary: Summary) -> Chart:
    chart = Chart(
        "reliability",
        "Reliability",
        "Probabilities that can be taken at their word lie on the dotted line. Every class weighs the same.",
    )
    with chart.draw_models(len(summary.models)) as axes:
        axes.plot([0, 1], [0, 1], **GUIDE)
        for name, colour in colours(summary.models).items():
            if curve := summary.models[name].reliability:
                points = zip(*((part.predicted, part.observed) for part in curve.bins), strict=True)
                order = 3 if name == summary.default else 2
                axes.plot(*points, "o-", color=colour, label=name, zorder=order, lw=order - 1, ms=order + 1)
        claim = label(summary.positive) if summary.positive else "the predicted class"
        axes.set(xlabel=f"Probability of {claim}", ylabel="Share that came true")
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        percentages(axes.xaxis, axes.yaxis)
    return chart


def risk_against_coverage(abstention: Abstention) -> Chart:
    chart = Chart(
        "risk-coverage",
        "Risk against coverage",
        "The error rate if only the surest cases are answered. Lower is better.",
    )
    with chart.draw() as axes:
        coverage = abstention.coverage
        axes.plot(coverage, abstention.evidential.risk, color=COLOURS[0], lw=2, label="Evidential")
        axes.plot(coverage, abstention.softmax.risk, "--", color=COLOURS[4], lw=1.5, label="Softmax")
        if ok := abstention.ok:
            answered, risk = ok / (ok + abstention.uncertain), abstention.ok_errors / ok
            axes.plot(answered, risk, "*", color=COLOURS[1], ms=11, label="Status ok", clip_on=False)
        top = max(0.05, axes.get_ylim()[1])
        axes.set(xlabel="Share answered", ylabel="Errors among them", xlim=(0, 1.02), ylim=(-top / 50, top))
        percentages(axes.xaxis, axes.yaxis)
        legend_above(axes)
    return chart
