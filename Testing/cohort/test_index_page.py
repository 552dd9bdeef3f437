import pytest

from browser import CHROMIUM, DRIVER, chromium, press, repeated_cohort, shown
from example_studies import create_cohort


@pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="Chromium and its driver are not installed")
def test_the_index_pages_sorts_and_filters(tmp_path):
    create_cohort(tmp_path, clean=[0, 0], one=[3, 0], two=[2, 2])
    repeated_cohort(tmp_path / "many", [tmp_path / name for name in ("clean", "one", "two")], 240)
    with chromium() as browser:
        browser.get((tmp_path / "many/index.html").as_uri())
        assert (len(shown(browser)), shown(browser)[0]) == (200, "s1")
        press(browser, "Show more")
        assert len(shown(browser)) == 240
        press(browser, "Study")
        assert shown(browser)[:11] == [f"s{number}" for number in range(11)]
        press(browser, "Fractures")
        assert shown(browser)[:2] == ["s2", "s5"]
        browser.find_element("name", "category").send_keys("clean")
        browser.find_element("name", "search").send_keys("S23")
        assert shown(browser) == ["s231", "s234", "s237"]
