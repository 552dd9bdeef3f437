"""Screens the real scans of `check`, summarizes them with three readers, and times an index of 10,000 studies.

python Testing/benchmarks/cohort.py DIRECTORY
"""

import csv
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from browser import chromium, press, repeated_cohort, shown
from shared_data import DATA
from vertebra_fracture.cli import main
from vertebra_fracture.outputs.tables import format_csv


def write_reader_tables(directory):
    """Write the published grades and each re-read, without its half grades, and yield the paths."""
    rows = list(csv.DictReader((DATA / "grades.csv").read_text(encoding="utf-8").splitlines()))
    for name, column in {"published": "grade", "reread_1": "reread_1", "reread_2": "reread_2"}.items():
        graded = [(row["scan"], row["patient"], row["level"], row[column]) for row in rows if row[column].isdigit()]
        (directory / f"{name}.csv").write_text(format_csv([("scan", "patient", "level", "grade"), *graded]))
        yield str(directory / f"{name}.csv")


def print_duration(description, job, *arguments):
    started = time.perf_counter()
    job(*arguments)
    print(f"{description}: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    directory = Path(sys.argv[1]).absolute()
    main(["batch", str(DATA / "check"), "--output", str(directory / "results")])
    main(["summarize", str(directory / "results"), "--grades", *write_reader_tables(directory)])
    studies = [path.parent for path in directory.glob("results/*/results.json")]
    print_duration("The overview of 10,000 studies", repeated_cohort, directory / "many", studies, 10_000)
    with chromium() as browser:
        print_duration(
            "Opening its index", lambda: (browser.get((directory / "many/index.html").as_uri()), shown(browser))
        )
        print_duration("Sorting", lambda: (press(browser, "Study"), shown(browser)))
        print_duration("Searching", lambda: (browser.find_element("name", "search").send_keys("7"), shown(browser)))
        browser.save_screenshot(directory / "index.png")
