import base64
import io
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.image import imread

from browser import CHROMIUM, DRIVER, chromium
from example_studies import get_analyzed_phantom, get_phantom
from vertebra_fracture import analyze
from vertebra_fracture.core import Exam
from vertebra_fracture.core.finding import Finding
from vertebra_fracture.core.reasons import Reason
from vertebra_fracture.core.review import Review
from vertebra_fracture.core.study import Gap
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from vertebra_fracture.outputs import colors, wording
from vertebra_fracture.outputs.figures.straightening import compute_centerline
from vertebra_fracture.outputs.report import render_report, write_report


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)

    @property
    def images(self):
        return [
            imread(io.BytesIO(base64.b64decode(link.removeprefix("data:image/png;base64,")))) for link in self.links
        ]


def mark_not_assessed(finding):
    return Finding(finding.level, finding.center_ras, Reason.CUT, mask=finding.mask)


def find_rows_with_color(image, probability):
    """Return rows as fractions of the height, in the straightened panel of a image without a CT."""
    fill = (
        0.85 * np.array(colors.get_probability_color(probability, get_analyzed_phantom().model.threshold)) + 0.15 * 0.96
    )
    panel = image[:, int(0.27 * image.shape[1]) : int(0.42 * image.shape[1]), :3]
    return np.flatnonzero((np.abs(panel - fill).max(-1) < 0.015).sum(1) > 20) / len(image)


def test_the_report_is_one_file_with_all_its_parts(tmp_path):
    study = get_analyzed_phantom()
    write_report(study, tmp_path / "report.html", get_phantom()[1], "Case 7")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    page = Page(html)
    assert all(link.startswith("data:") for link in page.links)
    assert not page.tags & {"script", "link"}
    assert not re.search(r"https?:|url\(", html)
    assert len(page.images) == 4  # the spine, L1, the curves and the density
    for text in ("Case 7", "fracture at L1 (severe wedge).", study.model.sha256, wording.LIMITS, wording.DENSITY_NOTE):
        assert text in page.text


def test_spine_figure_colors_each_level_at_its_position():
    study = get_analyzed_phantom()
    above, fractured, below = study.vertebrae[1:4]
    study = replace(study, vertebrae=(above.with_values(probability=0.0), fractured, mark_not_assessed(below)))
    page = Page(render_report(study))
    rows = [find_rows_with_color(page.images[0], probability) for probability in (0.0, fractured.probability, None)]
    assert all(len(found) > 20 for found in rows)
    assert np.median(rows[0]) < np.median(rows[1]) < np.median(rows[2])
    assert "L2: the body is cut off by the scan." in page.text
    assert "metal or cement was not looked for" in page.text


def test_user_text_is_escaped_and_the_review_is_shown():
    name = '<script>alert("é")</script> $x^$ {{ 7 * 7 }}'
    study = get_analyzed_phantom()
    first = replace(study.vertebrae[0], review=Review(2, level="T10"), doubts=(name,))
    gap = Gap("T11", "L1", study.vertebrae[1].center_ras)
    vertebrae, model = (first, study.vertebrae[2]), replace(study.model, name=name)
    page = Page(
        render_report(replace(study, vertebrae=vertebrae, model=model, gaps=(gap,), warnings=(name,)), title=name)
    )
    assert "script" not in page.tags
    assert page.text.count(name) >= 5
    for text in ("T10 (moderate, reader)", "0 normal", "renamed from T11", "missing vertebra between T10 and L1"):
        assert text in page.text


@pytest.mark.parametrize("count", [1, 3])
def test_a_study_with_nothing_assessed_has_a_report_that_says_so(count):
    study = get_analyzed_phantom()
    page = Page(render_report(replace(study, vertebrae=tuple(map(mark_not_assessed, study.vertebrae[:count])))))
    assert "No vertebra could be assessed." in page.text
    assert wording.CLEAN not in page.text.lower()
    assert len(find_rows_with_color(page.images[0], None)) > 20


def test_outlier_center_does_not_bend_the_centerline():
    first, *others = get_analyzed_phantom().vertebrae
    outlier = replace(mark_not_assessed(first), center_ras=tuple(np.add(first.center_ras, (0, -50, -15))))
    line = compute_centerline([outlier, *others])
    for finding in (first, *others):
        assert np.linalg.norm(line.points_ras - finding.center_ras, axis=1).min() < 2
    assert line.fronts_ras[:, 1].min() > 0.95


@pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="Chromium and its driver are not installed")
def test_the_table_of_levels_fits_the_page_with_all_its_columns(tmp_path):
    spine = make_synthetic_spine(fractures={"T11": ("biconcave", 0.5)})
    study = analyze(
        spine, make_synthetic_ct(spine), "verse", prior=make_synthetic_spine(fractures={"T11": ("biconcave", 0.3)})
    )
    study = replace(study, vertebrae=tuple(finding.with_review(grade=2) for finding in study.vertebrae))
    write_report(study, tmp_path / "report.html")
    with chromium() as browser:
        browser.set_window_size(900, 900)  # the width of an A4 page
        browser.get((tmp_path / "report.html").as_uri())
        table = browser.find_element("css selector", ".scroll")
        assert "Since prior" in table.get_property("textContent")
        assert table.get_property("scrollWidth") <= table.get_property("clientWidth")


def test_patient_heads_the_report_and_each_printed_page():
    exam = Exam('P7"}</style>', "2024-03-02", accession_number="A9")
    study = replace(get_analyzed_phantom(), vertebrae=get_analyzed_phantom().vertebrae[:1], exam=exam)
    html = render_report(study, title="mask-file")
    assert re.search(r"<h1>Patient P7.*, 2024-03-02, accession A9</h1>", html)
    assert re.search(r'@top-left \{ content: "Patient[^"]*P7[^"]*A9"', html)
    assert html.count("</style>") == 1
    assert "Patient" not in Page(render_report(study.anonymous())).text
