from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

from spikewise.report.page import write_report
from tests.report.summaries import summary


class Page(HTMLParser):
    def __init__(self, folder, saved, config=""):
        super().__init__()
        self.tags, self.text = [], ""
        saved.save(folder)
        (folder / "config.toml").write_text(config)
        write_report(folder)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_the_report_holds_its_figures_and_refers_to_nothing_else(tmp_path):
    page = Page(tmp_path, summary())
    images = [attributes for tag, attributes in page.tags if tag == "img"]
    assert [image["alt"] for image in images[::2]] == ["ROC curve", "Accuracy against steps", "Training loss"]
    assert [attributes for _, attributes in page.tags if {"src", "href"} & set(attributes)] == images
    for image in images:
        svg = b64decode(image["src"].removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(svg).tag.endswith("svg")
    assert "not a medical device" in page.text
    assert "synthetic" not in page.text


def test_the_user_s_text_stays_text(tmp_path):
    markup = "<script>{{ 7 * 7 }}</script>"
    page = Page(tmp_path, summary(positive=markup, label=markup, notes=[markup]), config=markup)
    assert "script" not in {tag for tag, _ in page.tags}
    assert page.text.count(markup) == 7


def test_an_undefined_auc_still_gets_a_report(tmp_path):
    page = Page(tmp_path, summary(auc=None, lead=None, synthetic=True))
    assert "Only one class was scored" in page.text
    assert "This cohort is synthetic" in page.text
    assert "ROC curve" not in page.text
