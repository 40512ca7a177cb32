"""Results in plain words, for the report and the terminal."""

from spikewise.report.short import CHANCE_AUC, interval, listed, number, point, with_interval
from spikewise.study.summary import BASELINES, Abstention, Breakdown, Estimate, Summary, SweepSummary

SYNTHETIC = (
    "This cohort is synthetic: heads generated from a template, with atrophy planted in half. "
    "It shows that the software works, and says nothing about any disease."
)
NO_DEVICE = "This is research software and not a medical device. Do not use it to diagnose or treat anyone."
_REASONS = {"low_evidence": "weak evidence", "unfamiliar": "unfamiliar input", "poor_fit": "a poor fit"}


def headline(summary: Summary) -> str:
    model, names = summary.models[summary.default], [count.name for count in summary.classes]
    if (auc := model.metrics["auc"]) is None:
        return f"Only one class was scored, so this run cannot show how good {summary.default} is."
    if summary.positive is None:
        task = f"{len(names):,} classes apart"
    else:
        task = f"{summary.positive} from {names[1 - names.index(summary.positive)]}"
    if not model.beats_chance:
        return f"{summary.default} is not clearly better than chance at telling {task}."
    claim = f"{summary.default} tells {task} with an AUC of {auc.value:.2f}"
    if (rival := best_rival(summary)) and rival[1].value < 0:
        name, lead = rival
        return f"{claim}, but {name} {'does better' if lead.high < 0 else 'scores higher'}."
    return f"{claim}."


def best_rival(summary: Summary) -> tuple[str, Estimate] | None:
    """The other model with the highest AUC, and the default model's lead over it."""
    return next(iter(_rivals(summary)), None)


def answer(summary: Summary) -> dict[str, str]:
    """The four questions that a reader has, and their answers."""
    answers = {
        "How good": _errors(summary),
        "How sure": _evidence(summary),
        "Against what": " ".join(_comparisons(summary)),
        "At what cost": _cost(summary),
    }
    return {question: text for question, text in answers.items() if text}


def cautions(summary: Summary) -> list[str]:
    """What must be known before the headline is believed."""
    return [SYNTHETIC] * summary.synthetic + [
        confound(summary, breakdown) for breakdown in summary.breakdowns if breakdown.predicts_label
    ]


def confound(summary: Summary, breakdown: Breakdown) -> str:
    column, within, p = breakdown.column, breakdown.within_auc[summary.default], breakdown.association_p
    if p is None:
        return f"Whether {column} predicts the label could not be tested, as one of the two does not vary."
    test = "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
    link = f"an AUC of {point(breakdown.column_auc, 'auc')} on its own (test of association: {test})"
    if breakdown.predicts_label:
        link = (
            f"The column {column} predicts the label, with {link}, so a model may have learned that instead."
        )
    else:
        link = f"As a predictor of the label, {column} has {link}."
    if within is None:
        return f"{link} Each of its groups has one class only, so its effect cannot be told from the label's."
    fair = with_interval(within, "auc")
    return f"{link} Within the groups of {column}, the AUC of {summary.default} is {fair}."


def calibration(summary: Summary) -> str:
    model = summary.models[summary.default]
    if not (model.metrics["auc"] and model.reliability and (brier := model.metrics["brier"])):
        return "Calibration cannot be judged on one class."
    chance = model.reliability.chance_brier
    verdict = "better" if brier.high < chance else "worse" if brier.low > chance else "not clearly better"
    return (
        f"The Brier score of {summary.default} is {with_interval(brier, 'brier')}, which is {verdict} than "
        f"guessing ({number(chance, 'brier')}); 0 is perfect. The probabilities assume equally common "
        "classes, so they are not the risk in a population where one class is rare."
    )


def abstention(summary: Summary, result: Abstention) -> str:
    if not result.uncertain:
        return f"None of the {result.ok:,} {summary.noun} was marked uncertain."
    reasons = listed(f"{count:,} for {_REASONS[name]}" for name, count in result.reasons.items() if count)
    others = f", and on {number(result.ok_errors / result.ok)} of the others" if result.ok else ""
    return (
        f"Of {result.ok + result.uncertain:,} {summary.noun}, {result.uncertain:,} got the status uncertain: "
        f"{reasons}. The model was wrong on {number(result.uncertain_errors / result.uncertain)} of "
        f"them{others}."
    )


def error_finding(result: Abstention) -> str:
    if (lead := result.evidential_lead) is None:
        return "With all answers right, or all wrong, the measures of doubt could not be compared."
    if lead.low > 0:
        return "Evidential uncertainty finds errors better than the softmax."
    if lead.high < 0:
        return "The softmax finds errors better than evidential uncertainty."
    return "Evidential uncertainty is not clearly better than the softmax at finding errors."


def certificate(summary: Summary) -> str:
    """For the model file, whose weights are not those of any fold."""
    if not (summary.shipped and summary.shipped.steps > 1):
        return ""
    copy = summary.shipped.certified_copy
    return summary.shipped.certificate.statement + (f" Use {copy}." if copy else "")


def sweep_headline(summary: SweepSummary) -> str:
    best = max(summary.variants, key=lambda variant: variant.score.mean or 0)
    setting = ", ".join(f"{key} = {value}" for key, value in best.values.items())
    return f"{setting} had the highest balanced accuracy, {number(best.score.mean)}."


def sweep_answer(summary: SweepSummary) -> dict[str, str]:
    accuracies = (variant.score for variant in summary.variants)
    first, second = sorted(accuracies, key=lambda accuracy: -(accuracy.mean or 0))[:2]
    lead = (first.mean or 0) - (second.mean or 0)
    if first.sd is None or second.sd is None:
        doubt = "One seed cannot show whether that is luck."
    elif lead <= first.sd + second.sd:
        doubt = "That is within the spread between seeds, so their order is not settled."
    else:
        doubt = "That is more than the sum of their standard deviations over seeds."
    return {
        "By how much": f"It leads the next variant by {100 * lead:.1f} points. {doubt}",
        "How sure": f"Every run was scored on the same {summary.scored:,} validation {summary.noun}, which "
        "it neither trained on nor chose anything from. The best of several scores is still optimistic: "
        "confirm it with train or study. No test part was scored.",
    }


def _errors(summary: Summary) -> str:
    metrics = summary.models[summary.default].metrics
    if metrics["auc"] is None:
        scored = next(count.name for count in summary.classes if count.scored)
        return f"All are {scored}, and the model calls {point(metrics['accuracy'])} of them so."
    balanced = f"Balanced accuracy is {point(metrics['balanced_accuracy'])}"
    if summary.positive is None:
        chance = number(1 / sum(count.scored > 0 for count in summary.classes))
        return f"{balanced}, where guessing gives {chance}. Metrics are means over the classes."
    return (
        f"{balanced}. The positive class is {summary.positive}: the model finds "
        f"{point(metrics['sensitivity'])} of those {summary.noun} and clears {point(metrics['specificity'])} "
        "of the others."
    )


def _evidence(summary: Summary) -> str:
    model, scored = summary.models[summary.default], sum(count.scored for count in summary.classes)
    samples = f"{scored:,} {summary.noun}" + f" of {summary.subjects:,} subjects" * (
        summary.subjects < scored
    )
    sites = ", leaving out whole sites" * (summary.methods.folds_by == "site")
    source = {
        "out-of-fold": f"{summary.folds}-fold cross-validation on {samples}{sites}",
        "test": f"a test part of {samples}, scored once",
        "validation": f"a validation part of {samples}, which also tuned and calibrated the model, "
        "so the result is optimistic",
        "external": f"{samples} that the model was not trained on",
    }[summary.part]
    if (auc := model.metrics["auc"]) is None:
        return f"The results come from {source}."
    if not model.beats_chance:
        meaning = f"The interval {'covers' if auc.high >= CHANCE_AUC else 'lies below'} chance (0.5)."
    elif auc.low == 1:
        meaning = "With nothing ranked wrongly, resampling cannot show how much worse new subjects may do."
    else:
        meaning = "Chance is 0.5."
    return f"The AUC is {point(auc, 'auc')} (95% interval {interval(auc, 'auc')}), from {source}. {meaning}"


def _rivals(summary: Summary) -> list[tuple[str, Estimate]]:
    leads = [(name, model.auc_lead) for name, model in summary.models.items() if model.auc_lead]
    return sorted(leads, key=lambda pair: pair[1].value)


def _comparisons(summary: Summary) -> list[str]:
    """The strongest rival and every baseline. The other networks are left to the table."""
    if summary.part != "out-of-fold":
        return ["No baseline was run beside it; a study runs one."]
    sentences = []
    for rank, (name, lead) in enumerate(_rivals(summary)):
        if rank and name not in BASELINES and lead.value >= 0:
            continue
        if lead.high < 0:
            verdict = f"The baseline {name} wins"
        elif lead.low > 0:
            verdict = f"{summary.default} beats {name}"
        elif lead.value < 0:
            verdict = f"The baseline {name} scores higher, though not beyond doubt"
        else:
            verdict = f"{summary.default} is not clearly better than {name}"
        auc = point(summary.models[name].metrics["auc"], "auc")
        sentences.append(
            f"{verdict}: the AUC of {name} is {auc}, a paired difference of {with_interval(lead, 'lead')}."
        )
    return sentences


def _cost(summary: Summary) -> str:
    model = summary.models[summary.default]
    energy = f"an estimated {point(model.metrics['energy_mj'], 'energy_mj')} mJ"
    if not model.exit_points:
        return f"An answer takes {energy}."
    steps, early, full = (
        point(model.metrics[key], key) for key in ("mean_steps", "accuracy", "accuracy_all_steps")
    )
    return (
        f"An answer takes {steps} of {len(model.exit_points[0].exits)} time steps on average, and {energy}. "
        f"Accuracy is {early} with early exit and {full} without."
    )
