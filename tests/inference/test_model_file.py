import json
import pickle
import random
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from spikewise.errors import SpikewiseError
from spikewise.inference.model_file import FORMAT, load_model, save_model
from spikewise.inference.tensor_file import checksum
from tests.inference.saved_models import FIXTURES, TINY_VT_SNN, finished, stripes, untrained


@pytest.fixture
def file(tmp_path):
    save_model(tmp_path / "model.safetensors", untrained())
    return tmp_path / "model.safetensors"


def rewrite(file, edit, sealed=True):
    """Change a file through `edit(metadata, header, tensors)`, by default with a checksum to match."""
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    header, earlier = json.loads(metadata["header"]), metadata.pop("checksum")
    edit(metadata, header, tensors)
    metadata["header"] = json.dumps(header)
    save_file(tensors, file, metadata | {"checksum": checksum(metadata, tensors) if sealed else earlier})


@pytest.mark.parametrize(("name", "settings"), [("vt-snn-xnor", TINY_VT_SNN), ("resnet", {"width": 4})])
def test_a_saved_model_comes_back_whole(tmp_path, name, settings):
    saved = finished(name=name, settings=settings)
    save_model(tmp_path / "m", saved)
    loaded = load_model(tmp_path / "m")
    (tmp_path / "m").write_bytes(b"")  # the model no longer depends on its file
    assert (
        replace(loaded, model=saved.model, familiarity=saved.familiarity, reference=saved.reference) == saved
    )
    torch.testing.assert_close(loaded.familiarity.state_dict(), saved.familiarity.state_dict())
    assert torch.equal(loaded.reference, saved.reference)
    torch.testing.assert_close(loaded.model(stripes()), saved.model(stripes()), rtol=0, atol=1e-6)


@pytest.mark.parametrize("version", range(1, FORMAT.version + 1))
def test_a_file_of_each_format_version_gives_the_logits_that_it_gave_when_written(version):
    expected = torch.tensor(json.loads((FIXTURES / f"model-v{version}.json").read_text()))
    saved = load_model(FIXTURES / f"model-v{version}.safetensors")
    assert len(expected.unique(dim=0)) > 4
    torch.testing.assert_close(saved.model(stripes()).mean(0), expected)
    assert (saved.calibration.temperature, saved.certificate.subjects) == (2, 80)
    assert (
        saved.familiarity(torch.cat([stripes(), 9 * stripes()])).any(1).tolist() == [False] * 8 + [True] * 8
    )


def test_any_truncation_or_changed_byte_is_refused(file):
    whole, rng = file.read_bytes(), random.Random(0)
    header_end = 8 + int.from_bytes(whole[:8], "little")
    damaged = [whole[:size] for size in (0, 7, header_end, len(whole) - 1)] + [whole + b"\0"]
    for at in [*rng.sample(range(header_end), 150), *rng.sample(range(header_end, len(whole)), 30)]:
        damaged.append(whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
    for content in damaged:
        file.write_bytes(content)
        with pytest.raises(SpikewiseError, match=r"model\.safetensors"):
            load_model(file)


def test_swapped_class_names_are_noticed(file):
    rewrite(file, lambda metadata, header, tensors: header["classes"].reverse(), sealed=False)
    with pytest.raises(SpikewiseError, match="checksum"):
        load_model(file)


class LeavesAMark:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return self.mark.touch, ()


@pytest.mark.parametrize("dump", [pickle.dump, torch.save])
def test_a_pickle_is_refused_and_not_run(file, dump):
    with file.open("wb") as stream:
        dump(LeavesAMark(file.with_name("mark")), stream)
    with pytest.raises(SpikewiseError, match="pickled files are never opened"):
        load_model(file)
    assert not file.with_name("mark").exists()


def test_a_newer_file_asks_for_an_upgrade(file):
    rewrite(file, lambda metadata, header, tensors: metadata.update(version=str(FORMAT.version + 1)))
    with pytest.raises(SpikewiseError, match="Install the version of spikewise that wrote it"):
        load_model(file)


def test_other_files_and_folders_are_refused(tmp_path):
    save_file({"weight": torch.zeros(2)}, tmp_path / "theirs")
    for name, cause in {
        "theirs": "not a spikewise model",
        "": "not a file",
        "gone": "does not exist",
    }.items():
        with pytest.raises(SpikewiseError, match=cause):
            load_model(tmp_path / name)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "os.system"},
        {"threshold": 7},
        {"calibration": {"temperature": -1}},
        {"classes": ["a", "b", "c"]},
        {"classes": ["a", "a"]},
        {"settings": {"width": 2**24}},
        {"settings": {"width": 2**70}},
        {"settings": {"depth": 10**9}},
        {"settings": {"steps": 10**9}},
        {"settings": {"neuron": "os.system"}},
        {"settings": {"name": "sfcn"}},
        {"preprocessing": {"shape": [3, 32, 32]}},
        {"preprocessing": {"kind": "scans"}},
        {"preprocessing": {"shape": [1, 10**6, 10**6]}, "settings": {"input_shape": None}},
    ],
    ids=str,
)
def test_absurd_settings_are_refused_even_with_a_matching_checksum(file, change):
    def edit(metadata, header, tensors):
        for key, value in change.items():
            header[key] = header[key] | value if isinstance(value, dict) else value

    rewrite(file, lambda *parts: None)
    load_model(file)
    rewrite(file, edit)
    with pytest.raises(SpikewiseError, match=r"no usable model|invalid header"):
        load_model(file)


@pytest.mark.parametrize("name", ["reference", "familiarity.average"])
def test_a_training_average_of_another_shape_is_refused(file, name):
    save_model(file, finished())
    rewrite(file, lambda metadata, header, tensors: tensors.update({name: torch.zeros(3)}))
    with pytest.raises(SpikewiseError, match="shape"):
        load_model(file)


def test_weights_that_are_not_finite_are_refused(file):
    rewrite(file, lambda metadata, header, tensors: tensors["weights.stem.0.weight"].fill_(torch.nan))
    with pytest.raises(SpikewiseError, match="not finite"):
        load_model(file)


def test_a_model_with_its_own_code_is_not_saved_as_if_it_had_none(tmp_path):
    with pytest.raises(SpikewiseError, match="your own surrogate"):
        save_model(tmp_path / "m", untrained(settings=TINY_VT_SNN | {"surrogate": torch.sigmoid}))
