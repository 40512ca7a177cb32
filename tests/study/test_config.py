import pytest

from spikewise.errors import SpikewiseError
from spikewise.study.config import Config, gather, write_config


def test_set_beats_an_option_which_beats_the_file_and_its_per_model_tables(tmp_path):
    file = tmp_path / "recipe.toml"
    file.write_text(
        'model = "vt-snn"\nepochs = 1\nseed = 1\nfolds = 1\n[per_model.vt-snn]\nepochs = 9\ndepth = 2'
    )
    config = gather(file, ["epochs = 3"], epochs=2, seed=2, folds=None)
    assert config == Config(
        {"models": "vt-snn", "epochs": 3, "seed": 2, "folds": 1}, {"vt-snn": {"depth": 2}}
    )


def test_values_are_typed_but_names_stay_text():
    config = gather(
        None, ["rate=1e-3", "flip=true", "loss=cross-entropy", "sizes=[1, 2]", "label=1E3", "a=b=c"]
    )
    expected = {
        "rate": 0.001,
        "flip": True,
        "loss": "cross-entropy",
        "sizes": [1, 2],
        "label": "1E3",
        "a": "b=c",
    }
    assert config.values == expected


def test_a_sweep_splits_on_commas_outside_lists():
    config = gather(
        None, ["alpha=dot, 0,0.3", "sizes=[1,2],[3,4]", "depth=2", "channels=T1,T2"], sweeping=True
    )
    assert config.sweep == {"alpha": ["dot", 0, 0.3], "sizes": [[1, 2], [3, 4]]}
    assert config.values == {"depth": 2, "channels": "T1,T2"}


def test_a_written_config_reads_back_also_as_notepad_saves_it(tmp_path):
    config = Config({"label": 'âge "1"'}, {"vt-snn": {"depth": 2}}, {"alpha": ["dot", 0.3]})
    file = tmp_path / "config.toml"
    write_config(config, file)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert gather(file, sweeping=True) == config


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"epochs = ", "is not TOML"),
        ("epochs = 3".encode("utf-16"), "save it as UTF-8"),
        (b"per_model = 3", r"\[per_model.vt-snn\]"),
        (b"[sweep]\nalpha = []", "needs a list"),
        (b"[sweep]\nalpha = [0, 1]", "spikewise sweep"),
        (b"#" * 2**21, "over 1 MB"),
    ],
    ids=range(6),
)
def test_a_faulty_file_is_refused(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(SpikewiseError, match=message):
        gather(tmp_path / "bad.toml")


@pytest.mark.parametrize("assignment", ["alpha", "alpha=", "=3"])
def test_set_needs_a_key_and_a_value(assignment):
    with pytest.raises(SpikewiseError, match="KEY=VALUE"):
        gather(None, [assignment])
