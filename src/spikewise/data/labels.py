"""From label text to classes, and which class is the positive one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from spikewise.data.limits import MAX_CLASSES
from spikewise.data.tables import NUMBER, column_key
from spikewise.errors import SpikewiseError

_CONTROLS = {
    *("0", "cn", "hc", "nc", "nl", "td", "con", "ctl", "ctrl", "control", "controls", "healthy", "normal"),
    *("healthycontrol", "healthycontrols", "normalcontrol", "cognitivelynormal", "nondemented", "notumor"),
    *("no", "none", "false", "neg", "negative", "absent", "benign", "unaffected"),
}
_SHOWN = 20  # classes in a message
_MAX_GRADES = 10  # up to this many numbers are grades, such as CDR 0, 0.5, 1, 2 and 3


def label_key(label: str) -> str:
    """What two spellings of a label share: case, spaces and `1.0` for `1` make no other class."""
    if re.fullmatch(r"-?\d+\.\d+", label):
        return label.rstrip("0").rstrip(".")
    return "".join(unicodedata.normalize("NFC", label).casefold().split())


def unify(values: Sequence[str], key: Callable[[str], str]) -> list[str]:
    """Replace each value by the commonest spelling that has its key."""
    counts = Counter(values)
    chosen: dict[str, str] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        chosen.setdefault(key(spelling), spelling)
    respelled = {spelling: chosen[key(spelling)] for spelling in counts}
    return [respelled[value] for value in values]


def match_classes(labels: Sequence[str], classes: Sequence[str], where: str) -> list[str]:
    """Spell each label as a model's `classes` do. An empty one stays empty."""
    by_key = {label_key(name): name for name in ("", *classes)}
    exact = set(classes)
    respelled = {label: label if label in exact else by_key.get(label_key(label)) for label in set(labels)}
    if unknown := sorted((label for label, name in respelled.items() if name is None), key=natural_key):
        raise SpikewiseError(
            f"{where} holds {', '.join(unknown[:_SHOWN])}, but the model knows only "
            f"{', '.join(classes[:_SHOWN])}. Rename the labels, remove those rows or check --label."
        )
    return [respelled[label] or "" for label in labels]


def natural_key(text: str) -> tuple[list[str], str]:
    """Sort `2` before `10`, whatever the letter case."""
    return [
        part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text.casefold())
    ], text


def require_categories(labels: Sequence[str], where: str) -> None:
    """Refuse a column of measurements or of identifiers."""
    distinct = set(labels)
    numbers = {float(label) for label in distinct if NUMBER.fullmatch(label)}
    numbered_classes = any(numbers == set(range(first, first + len(numbers))) for first in (0, 1))
    if (len(numbers) > _MAX_GRADES and not numbered_classes) or len(distinct) > max(3, len(labels) / 2):
        raise SpikewiseError(
            f"{where} has {len(distinct):,} different values in {len(labels):,} rows, so it is continuous or "
            "an identifier, not a class. Add a column of groups, such as under50 and over50, and use that."
        )


def require_class_count(classes: Sequence[str], where: str) -> None:
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if classes else "no labelled scan"
        raise SpikewiseError(f"{where} has {found}. A classifier needs at least two classes.")
    if len(classes) > MAX_CLASSES:
        raise SpikewiseError(
            f"{where} has {len(classes):,} classes, more than the limit of {MAX_CLASSES:,}. Merge some."
        )


def choose_positive(classes: Sequence[str], counts: Sequence[int], wanted: str | None) -> int | None:
    """The class asked for; else the one that is not an evident control; else the rarer one."""
    if wanted is not None:
        named = [name for name in classes if name == wanted or label_key(name) == label_key(wanted)]
        if len(classes) != 2:
            raise SpikewiseError(f"--positive needs two classes, but there are {len(classes)}. Leave it out.")
        if not named:
            raise SpikewiseError(f"--positive {wanted} is no class. Choose {classes[0]} or {classes[1]}.")
        return classes.index(wanted if wanted in named else named[0])
    if len(classes) != 2:
        return None
    first, second = map(_is_control, classes)
    return int(first if first != second else counts[1] <= counts[0])


def _is_control(name: str) -> bool:
    return column_key(label_key(name)) in _CONTROLS or bool(re.match(r"(?i)(no|non|not)[ _-]", name))
