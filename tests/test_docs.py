import re

import pytest

from helpers import DEMO, ROOT, record, replay, ullage

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def entries(page):
    """The names in the first cells of the page's tables."""
    cells = re.findall(r"^\| ([^|]+) \|", (ROOT / "docs" / page).read_text(), re.MULTILINE)
    return set(re.findall(r"`([^`]+)`", " ".join(cells)))


def test_every_counter_has_an_entry(tmp_path):
    _, stats = record(tmp_path, [])
    assert {part for key in stats for part in key.split(".")} == entries("counters.md")


def test_every_json_key_has_an_entry():
    result = replay(DEMO, "--min-capacity")
    inner = {f"{key}.{k}" for key in ("recorded", "failure", "placements") for k in result[key]}
    assert inner | set(result) - {"recorded", "failure", "placements"} <= entries("replay.md")


def test_the_readme_shows_what_the_demo_prints():
    table = ullage("replay", DEMO).stdout.split("\n\n")[1]
    assert table in PAGES[0].read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
