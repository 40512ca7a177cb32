"""A methods section, written from what the run recorded and from nothing else."""

from collections.abc import Iterator, Mapping
from typing import Any

from spikewise.probes.energy import ADDITION_MJ, MULTIPLY_ADD_MJ
from spikewise.report.short import listed, span
from spikewise.study.linear import CELL_MM
from spikewise.study.summary import BASELINES, COVARIATES, LINEAR, Shipped, Summary

Config = Mapping[str, Any]

_VT_SNN, _XNOR = "Rao, Wei et al., MICCAI 2025", "Xiao et al., CVPR 2025"
_MOST_NAMED_CLASSES = 10
_EVIDENTIAL = "the Fisher evidential loss (Deng et al., ICML 2023)"
_LOSSES = {
    "evidential": _EVIDENTIAL,
    "cross-entropy": "cross-entropy",
    "both": f"the sum of cross-entropy and {_EVIDENTIAL}",
}
# For each setting of the recipe, what it adds to the text unless it is 0 or false.
_AUGMENTATIONS = {
    "max_shift": "shifts of up to {} px along each axis",
    "flip": "left-right flips",
    "contrast_jitter": "contrast jitter of up to {:.0%}",
    "rand_augment_ops": "RandAugment with {} operations",
    "erasing": "random erasing (probability {:g})",
    "mixup": "mixup (α = {:g})",
}
_REFINEMENTS = {
    "balance_classes": "classes weighted equally",
    "label_smoothing": "label smoothing of {:g}",
    "distillation": "the last step distilled into the first (weight {:g})",
}


def methods(summary: Summary, config: Config) -> list[str]:
    """Paragraphs on the data, the models, their training, the scoring and the software."""
    parts = (
        _data(summary),
        _models(summary),
        _training(summary, config),
        _scoring(summary),
        _software(config),
    )
    return [text for part in parts if (text := " ".join(part))]


def _data(summary: Summary) -> Iterator[str]:
    classes, facts, noun = summary.classes, summary.methods, summary.noun
    if len(classes) > _MOST_NAMED_CLASSES:
        counts = f"{len(classes):,} classes of {span([count.samples for count in classes])} each"
    else:
        counts = listed(f"{count.name} (n = {count.samples:,})" for count in classes)
    label = f", labelled by {summary.label}" if summary.label else ""
    total = sum(count.samples for count in classes)
    yield f"The data were {total:,} {'synthetic ' * summary.synthetic}{noun}{label}: {counts}."
    if facts.already_seen:
        yield f"Of these, {facts.already_seen:,} were not scored, as their subjects had trained the model."
    if not facts.has_subjects:
        yield "The data named no subjects, so each sample was treated as one person."
    preparation = facts.preprocessing
    channels, *space = preparation.shape
    grid = " × ".join(map(str, space))
    if preparation.kind != "scans":
        unit = "pixels" if len(space) == 2 else "voxels"
        yield f"Each had {grid} {unit} in {channels} channel{'s' * (channels > 1)}."
        return
    size = f"{preparation.scans.voxel_size:g} mm ({grid} voxels)"
    if preparation.scans.space == "standard":
        yield f"They were given in MNI space and resampled to {size}, with their values kept."
    else:
        yield (
            "Each T1-weighted scan was registered to the MNI ICBM152 2009a template with 12 degrees of "
            "freedom (niimath), masked with the template's brain, corrected for its bias field (N4), scaled "
            f"to a white matter median of 1 and resampled to {size}."
        )
    if channels > 1:
        yield f"The contrasts {listed(preparation.channels)} were the input channels."


def _models(summary: Summary) -> Iterator[str]:
    if summary.shipped:
        yield from _network(summary, summary.shipped)
    if summary.shipped and (bound := summary.shipped.certificate).status == "certified":
        yield (
            f"For the saved weights, a binomial test on {bound.subjects:,} subjects that had no part in "
            f"fitting them showed with {bound.confidence:.0%} confidence that stopping at the threshold "
            f"{bound.threshold:.4g} changes the answer for at most {bound.risk:.0%} of such subjects."
        )
    if others := [name for name in summary.models if name not in (summary.default, *BASELINES)]:
        yield f"The model was compared with {listed(others)}, each with the settings in config.toml."
    if LINEAR in summary.models:
        is_scans = summary.methods.preprocessing.kind == "scans"
        features = (
            f"mean intensities in cells of about {CELL_MM} mm" if is_scans else "coarsened pixel values"
        )
        yield (
            f"The linear baseline was a class-weighted logistic regression on {features}, with its scaling "
            "and L2 penalty tuned by cross-validation inside each training part."
        )
    if summary.covariates:
        columns = listed(c.name + f" ({c.missing:,} missing)" * bool(c.missing) for c in summary.covariates)
        yield f"The {COVARIATES} baseline was the same regression on {columns} alone."


def _network(summary: Summary, shipped: Shipped) -> Iterator[str]:
    settings, parameters = shipped.settings, summary.models[summary.default].parameters
    if "heads" in settings:
        depth = f"{settings['depth']} block{'s' * (settings['depth'] > 1)}"
        kind = f"a spiking transformer ({depth} of width {settings['width']}, {settings['heads']} heads)"
    else:
        kind = f"a {'spiking ' * ('steps' in settings)}convolutional network"
    attention = {
        "xnor": f" and α-XNOR attention (α = {settings.get('alpha')}; {_XNOR})",
        "dot": " and dot-product attention",
    }.get(settings.get("attention", ""), "")
    yield f"The model was {summary.default}, {kind} with {parameters:,} parameters{attention}."
    if settings.get("levels"):
        origin = "the initial model's" if summary.methods.initial else "the"
        yield (
            f"Its first stage was a fixed code of intensity levels, set to quantiles of {origin} training "
            "data. That stage's spike counts were also read out by position, with a linear classifier "
            "(squared hinge loss) whose penalty was chosen by grouped cross-validation within the training "
            "part. Its logits were added to those of the transformer, which was trained separately."
        )
    if shipped.steps > 1:
        yield (
            f"It ran for up to {shipped.steps} time steps and stopped once the largest softmax value of its "
            f"mean logits exceeded a threshold ({_VT_SNN})."
        )


def _training(summary: Summary, config: Config) -> Iterator[str]:
    if not summary.shipped:
        return
    if summary.part == "external":
        yield f"The model was scored as it was saved, with no adaptation to these {summary.noun}."
        return
    recipe, facts = {**config, **config["per_model"][summary.default]}, summary.methods
    start = f"fine-tuned from {facts.initial}" if facts.initial else "trained from scratch"
    yield (
        f"The network was {start} for {recipe['epochs']} epoch{'s' * (recipe['epochs'] > 1)} with AdamW "
        f"(batch size {recipe['batch_size']}, peak learning rate {recipe['learning_rate']:g} with cosine "
        f"decay, weight decay {recipe['weight_decay']:g}, seed {recipe['seed']})."
    )
    loss = _LOSSES[recipe["loss"]]
    if summary.shipped.steps > 1:
        loss += f" of the mean logits after {'every' if recipe['loss_steps'] == 'every' else 'the last'} step"
    refinements = _enabled(_REFINEMENTS, recipe)
    yield f"Training minimised {loss}{f', with {listed(refinements)}' if refinements else ''}."
    augmentations = _enabled(_AUGMENTATIONS, recipe) + ["random crops"] * (recipe["min_crop_area"] < 1)
    if augmentations:
        yield f"Inputs were augmented with {listed(augmentations)}."
    if recipe.get("average_epochs"):
        yield f"The weights kept were a moving average over about {recipe['average_epochs']:g} epochs."
    if summary.shipped.settings.get("levels"):
        yield f"The transformer's logits were weighted by {recipe['token_share']:g}."
    yield from _choices(summary, recipe)
    if summary.shipped.calibrated_on == "out-of-fold":
        yield (
            "A final model was trained in the same way on the whole cohort and calibrated on the out-of-fold "
            "predictions. It was not scored."
        )
        if summary.shipped.refitted or summary.models[summary.default].refitted_folds:
            was = "was" if summary.shipped.refitted else "was not"
            yield f"Its linear classifier {was} refitted with its validation part."


def _choices(summary: Summary, recipe: Config) -> Iterator[str]:
    model, sizes = summary.models[summary.default], [split.validation for split in summary.methods.splits]
    exits = [f"the exit threshold ({span(model.thresholds, '.4g')})"] if model.exit_points else []
    is_chosen = any(sizes) and recipe["exit_threshold"] == "auto"
    if any(sizes):
        epoch = [f"the epoch ({span(model.kept_epochs)})"] if summary.methods.picks_epoch else []
        chosen = listed([*epoch, *exits * is_chosen, "a temperature that calibrates the probabilities"])
        where = " in each fold" * (summary.part == "out-of-fold")
        unused = "held out until then" if model.refitted_folds else "not used for fitting"
        yield f"A validation part of {span(sizes)} {summary.noun}{where}, {unused}, set {chosen}."
        if model.refitted_folds:
            yield (
                f"In {model.refitted_folds} of {summary.folds} folds that part was too small to certify "
                "early exit, and the linear classifier was then refitted on the training and validation "
                "parts together. No scored sample was among them."
            )
    else:
        yield "There was no validation part, so probabilities were not calibrated."
    if exits and not is_chosen:
        yield f"{exits[0].capitalize()} was fixed in advance."
    if not summary.methods.picks_epoch:
        yield "The last epoch was kept."


def _scoring(summary: Summary) -> Iterator[str]:
    facts, noun, scored = summary.methods, summary.noun, sum(count.scored for count in summary.classes)
    samples = f"{scored:,} {noun}" + f" of {summary.subjects:,} subjects" * facts.has_subjects
    if summary.part == "out-of-fold":
        folds = {
            "site": "that left out whole sites",
            "column": "on predefined folds",
        }.get(facts.folds_by or "", "stratified by class" + " and grouped by subject" * facts.has_subjects)
        yield (
            f"Performance was estimated by {summary.folds}-fold cross-validation {folds}, pooling the "
            f"out-of-fold predictions for {samples}."
        )
    elif summary.part == "external":
        yield f"Performance was measured on {samples}."
    else:
        part = "once, on a test part" if summary.part == "test" else "optimistically, on the validation part"
        yield f"The weights were fitted to {facts.splits[0].train:,} {noun}."
        yield f"Performance was measured {part} of {samples}."
    if summary.positive:
        yield f"The positive class was {summary.positive}."
    else:
        yield "AUC, sensitivity, specificity and F1 are means over the classes, each against the rest."
    paired = "; differences between models are paired over the same resamples" * (len(summary.models) > 1)
    resamples = f"{facts.resamples:,} bootstrap resamples of subjects"
    yield f"Intervals are 95% percentile intervals from {resamples}{paired}."
    yield "Calibration was judged by the Brier score, with classes weighted equally."
    if summary.models[summary.default].abstention:
        yield "Answers marked as uncertain were kept in every metric."
    if summary.breakdowns:
        yield f"Results were also broken down by {listed(part.column for part in summary.breakdowns)}."
    yield (
        f"Energy was estimated from counted operations, at {MULTIPLY_ADD_MJ * 1e9:g} pJ a multiply-add and "
        f"{ADDITION_MJ * 1e9:g} pJ an addition (Horowitz, 2014), without memory traffic or neuron updates."
    )


def _software(config: Config) -> Iterator[str]:
    versions = config["versions"]
    yield (
        f"The analysis used spikewise {versions['spikewise']} with Python {versions['python']}, PyTorch "
        f"{versions['torch']} and scikit-learn {versions['scikit-learn']}."
    )


def _enabled(phrases: Mapping[str, str], recipe: Config) -> list[str]:
    return [phrase.format(recipe[key]) for key, phrase in phrases.items() if recipe.get(key)]
