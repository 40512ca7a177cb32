from spikewise.data.folders import walk
from tests.data.cohort_builders import touch


def found(folder, **options):
    return [path.relative_to(folder).as_posix() for path in walk(folder, **options)]


def test_junk_is_ignored_and_the_order_is_natural(tmp_path):
    junk = ["._2.nii", ".DS_Store", "__MACOSX/2.nii", ".git/annex/x.nii", "Thumbs.db", "notes.txt", "2.json"]
    touch(tmp_path, "10.NII.GZ", "2.nii", "a/pair.hdr", "a/pair.img", "b.JPEG", *junk)
    assert found(tmp_path) == ["2.nii", "10.NII.GZ", "a/pair.hdr", "b.JPEG"]


def test_a_dicom_series_is_one_scan(tmp_path):
    touch(tmp_path, "a/1.dcm", "a/2.dcm", "a/converted.nii", "b/t1/1.dcm")
    assert found(tmp_path) == ["a", "a/converted.nii", "b/t1"]
    assert found(tmp_path / "b/t1") == ["."]
    assert found(tmp_path / "a", may_be_series=False) == ["1.dcm", "2.dcm", "converted.nii"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "data/a.nii", "elsewhere/b.nii")
    for name, target in {"loop": ".", "more": "../elsewhere", "unfetched.nii": "nowhere"}.items():
        (tmp_path / "data" / name).symlink_to(target)
    assert found(tmp_path / "data") == ["a.nii", "more/b.nii", "unfetched.nii"]
