"""Remakes the README's picture: `make screenshot`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from bench.browser import PAINTED, chromium

DEMO = "examples/oom-fragmentation.pickle.gz"
PICTURE = "docs/report.png"
LEFT_OUT = "section:not(#verdict, #remedies, #timeline-section, #map-section), #moment, #chosen"

with tempfile.TemporaryDirectory() as folder, chromium() as browser:
    page = Path(folder, "page.html")
    subprocess.run([sys.argv[1], "explain", DEMO, "--html", page], stdout=subprocess.DEVNULL)
    tab = browser.new_page(viewport={"width": 1000, "height": 600})
    tab.goto(page.as_uri())
    tab.add_style_tag(content=LEFT_OUT + ", .keys { display: none !important }")
    tab.evaluate(PAINTED)
    tab.screenshot(path=PICTURE, full_page=True)
