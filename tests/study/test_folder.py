import pytest

from spikewise.errors import SpikewiseError
from spikewise.files import PARTIAL_PREFIX
from spikewise.study.folder import open_folder


def claim(path, data="abc", **settings):
    with open_folder(path) as folder:
        folder.claim("study", data, {"recipe": {"epochs": 3, "shape": (4, 4), **settings}})


def test_the_same_run_resumes_and_its_half_written_files_are_cleared(tmp_path):
    claim(tmp_path)
    (tmp_path / f"{PARTIAL_PREFIX}0-metrics.json").write_text("{")
    (tmp_path / "notes.txt").write_text("mine")
    claim(tmp_path)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == [".spikewise", "notes.txt"]


def test_other_settings_and_other_data_are_refused(tmp_path):
    claim(tmp_path)
    with pytest.raises(SpikewiseError, match="epochs was 3 and is now 4"):
        claim(tmp_path, epochs=4)
    with pytest.raises(SpikewiseError, match="other data"):
        claim(tmp_path, data="xyz")
    claim(tmp_path)


def test_a_second_run_is_refused_while_the_first_holds_the_folder(tmp_path):
    with open_folder(tmp_path), pytest.raises(SpikewiseError, match="in use by another"):
        claim(tmp_path)
    claim(tmp_path)


def test_the_user_s_own_files_are_refused_and_untouched(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(SpikewiseError, match=r"such as config\.toml"):
        claim(tmp_path)
    with pytest.raises(SpikewiseError, match="is a file"):
        claim(tmp_path / "config.toml")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["mine"]


def test_a_run_that_never_started_leaves_nothing(tmp_path):
    with pytest.raises(SpikewiseError, match="bad table"), open_folder(tmp_path / "out"):
        raise SpikewiseError("bad table")
    assert not list(tmp_path.iterdir())


def test_another_command_is_refused_before_its_data_are_known(tmp_path):
    claim(tmp_path)
    with open_folder(tmp_path) as folder:
        folder.claim("study")
        with pytest.raises(SpikewiseError, match="a run of `spikewise study`"):
            folder.claim("demo")
    with pytest.raises(SpikewiseError, match="other data"):
        claim(tmp_path, data="xyz")
