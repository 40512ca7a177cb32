import csv
import io
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from PIL import Image

from spikewise.report.page import write_report, write_sweep_report
from spikewise.report.registration import Registration
from tests.report.summaries import HOSTILE, hostile, summary, sweep, write_fits, write_run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Page(HTMLParser):
    def __init__(self, folder, write=write_report):
        super().__init__()
        self.folder, self.tags, self.text = folder, [], ""
        write(folder)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def values(self, tag, attribute):
        return [attributes[attribute] for name, attributes in self.tags if name == tag]

    def rows(self, table):
        return list(
            csv.reader((self.folder / f"tables/{table}.csv").read_text(encoding="utf-8").splitlines())
        )

    def words(self, figure):
        svg = ElementTree.parse(self.folder / f"figures/{figure}.svg")
        return [element.text for element in svg.iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = write_run(tmp_path_factory.mktemp("run"), hostile())
    write_fits(folder, 14, poor=1, name=HOSTILE)
    with mpl.rc_context({"text.usetex": True}):  # as a user's matplotlibrc may say
        return Page(folder)


def test_the_page_has_every_section_and_refers_to_nothing_else(page):
    sections = "cohort registration models calibration steps uncertainty subgroups firing learning methods"
    assert page.values("section", "id") == sections.split()
    assert page.values("a", "href") == [f"#{name}" for name in ("registration", "answer", *sections.split())]
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert "not a medical device" in page.text and "synthetic" not in page.text
    assert "not certified: there were too few untouched subjects" in page.text


def test_each_figure_of_the_page_is_saved_and_none_besides(page):
    prefix = "data:image/svg+xml;base64,"
    shown = [b64decode(src.removeprefix(prefix)) for src in page.values("img", "src") if prefix in src]
    assert sorted(shown) == sorted(file.read_bytes() for file in (page.folder / "figures").iterdir())
    assert len(shown) == 13


def test_tables_are_saved_as_latex_and_as_csv_unless_the_run_wrote_that(page):
    names = {kind: {file.stem for file in page.folder.glob(f"tables/*.{kind}")} for kind in ("tex", "csv")}
    assert names["tex"] ^ names["csv"] == {"models", "exits", "fits"}
    header, row = page.rows("differences")
    assert header[:4] == ["model", "auc", "auc_low", "auc_high"]
    assert row[:4] + row[-1:] == ["linear", "0.1", "0.01", "0.2", "net wins"]
    assert [row[1:] for row in page.rows("confusion")[1:]] == [["22", "3"], ["7", "22"]]
    assert page.rows("statuses")[1:] == [["ok", "40", "2", "0.05"], ["uncertain", "10", "3", "0.3"]]


def test_the_user_s_text_stays_text(page):
    assert "script" not in {tag for tag, _ in page.tags}
    assert f"net tells {HOSTILE} from =1+1" in page.text
    assert f"{HOSTILE}-0" in page.values("img", "alt")
    assert {"=1+1", "[$x$]"} < set(page.words("subgroups-1"))
    assert any("病気" in word for word in page.words("confusion"))
    assert [row[0] for row in page.rows("cohort")] == ["class", HOSTILE, "'=1+1"]
    assert HOSTILE in (page.folder / "methods.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(("count", "poor", "shown"), [(3, 0, 3), (30, 0, 4), (17, 11, 16), (60, 50, 24)])
def test_the_worst_fits_are_cut_from_their_sheets(tmp_path, count, poor, shown):
    write_fits(tmp_path, count, poor, name="=scan")
    pictures = Registration.load(tmp_path).pictures()
    assert [picture.name for picture in pictures] == [f"=scan-{index}" for index in range(shown)]
    for index, picture in enumerate(pictures):
        pixels = np.array(Image.open(io.BytesIO(picture.jpeg)))
        assert pixels.shape == (138, 496, 3) and abs(pixels.mean() - 10 * index) < 1


def test_a_thousand_classes_and_1400_scans_make_a_small_page(tmp_path):
    write_fits(tmp_path, 1400, poor=700)
    page = Page(write_run(tmp_path, summary(names=[f"class {k}" for k in range(1000)])))
    assert (tmp_path / "report.html").stat().st_size < 1e6
    assert "the first 200 of 1,400 rows" in page.text and "class 999" not in page.text
    assert len(page.rows("cohort")) == 1001
    assert page.rows("confusion")[1] == ["class 999", "class 0", "7"]
    assert "class 999 → class 0" in page.words("confusion")


def test_an_undefined_auc_still_gets_a_report(tmp_path):
    page = Page(write_run(tmp_path, summary(auc=None, lead=None, synthetic=True)))
    assert "Only one class was scored" in page.text
    assert "This cohort is synthetic" in page.text
    assert "ROC curve" not in page.text and "better than guessing" not in page.text


def test_a_study_of_a_baseline_alone_has_nothing_on_networks(tmp_path):
    linear = summary(lead=None).models["linear"]
    results = summary(
        default="linear", models={"linear": linear}, shipped=None, firing_rates=[], breakdowns=[]
    )
    page = Page(write_run(tmp_path, results))
    assert page.values("section", "id") == ["cohort", "models", "calibration", "methods"]
    assert "AdamW" not in page.text and "Against what" not in page.text


def test_a_sweep_has_its_figures_and_its_table(tmp_path):
    page = Page(write_run(tmp_path, sweep(values=("$x$", "<b>", "1"))), write_sweep_report)
    assert page.values("img", "alt") == ["Validation score", "Attention"]
    assert {"$x$", "<b>"} < set(page.words("sweep"))
    assert r"$\pm$ 1.0\%" in (tmp_path / "tables/sweep.tex").read_text()
