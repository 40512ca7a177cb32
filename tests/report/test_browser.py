import shutil

import pytest

from spikewise.report.page import write_report, write_sweep_report
from tests.report.summaries import HOSTILE, hostile, summary, sweep, write_fits, write_run
from tests.report.test_maps import write_maps

pytestmark = pytest.mark.slow
_IS_AT_THE_END = "() => document.querySelector('section:last-child').getBoundingClientRect().top < 800"
_IS_PAINTED = """() => [...document.querySelectorAll("canvas")].some(canvas => canvas.clientWidth > 300
    && new Set(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data).size > 50)"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module", params=["hostile", "many classes", "sweep"])
def report(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    if request.param == "sweep":
        write_sweep_report(write_run(folder, sweep(values=("0", HOSTILE, "z" * 200))))
    elif request.param == "hostile":
        write_fits(folder, 30, poor=3, name=HOSTILE)
        write_maps(folder, ("control", HOSTILE))
        write_report(write_run(folder, hostile()))
    else:
        write_report(write_run(folder, summary(names=[f"{k} {HOSTILE}" for k in range(1000)])))
    return (folder / "report.html").as_uri()


@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_is_offline_quiet_inert_and_no_wider_than_the_screen(browser, report, width):
    context = browser.new_context(viewport={"width": width, "height": 800}, offline=True)
    page, trouble = context.new_page(), []
    page.on("request", lambda request: request.url == report or trouble.append(request.url))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.goto(report)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")

    assert page.evaluate("document.documentElement.scrollWidth") == width
    drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
    assert drawn and all(drawn)
    assert page.locator("script").count() == 0
    assert "<script>alert({{ 7 * 7 }})</script>" in page.inner_text("main")
    page.locator("nav a:last-child").dispatch_event("click")  # a pointer can miss while the page settles
    page.wait_for_function(_IS_AT_THE_END)
    for viewer in page.locator("iframe").all():
        viewer.scroll_into_view_if_needed()
        viewer.element_handle().content_frame().wait_for_function(_IS_PAINTED)
    context.close()
    assert trouble == []
