"""The size of the HTML report of a million events, and how long it takes to open and to answer."""

import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from bench import reading
from bench.browser import PAINTED, chromium
from bench.measure import ROUNDS, Programs, print_head, print_row

SCRUB = """() => {
    const slider = document.getElementById("slider"), start = performance.now();
    for (let i = 1; i <= 20; i++) {
        slider.value = +slider.min + Math.floor((slider.max - slider.min) * i / 20);
        slider.dispatchEvent(new Event("input"));
        document.body.offsetHeight;
    }
    return (performance.now() - start) / 20;
}"""


def _cpu_seconds(browser: Any) -> dict[int, float]:
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")
    return {each["id"]: each["cpuTime"] for each in processes["processInfo"]}


def _visit(browser: Any, page: Path) -> tuple[float, float, float]:
    """Seconds until it is drawn, by the clock and of the processor; milliseconds for a moment."""
    tab = browser.new_page(viewport={"width": 1280, "height": 900})
    before = _cpu_seconds(browser)
    tab.goto(page.as_uri())
    opened = tab.evaluate(f"{PAINTED}.then(() => performance.now() / 1000)")
    busy = sum(now - before.get(process, 0) for process, now in _cpu_seconds(browser).items())
    scrub = tab.evaluate(SCRUB)
    tab.close()
    return opened, busy, scrub


def page(programs: Programs, snapshot: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path, out = snapshot or Path(folder, "generated.pickle"), Path(folder, "page.html")
        if not snapshot:
            reading.generate(programs, path)
        command = [programs.ullage, "explain", str(path), "--html", str(out)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        megabytes = out.stat().st_size / 1e6
        visits = [_visit(browser, out) for _ in range(ROUNDS)]
    opened, busy, scrub = map(statistics.median, zip(*visits, strict=True))
    columns = ["MB", "seconds to open", "CPU seconds, all processes", "ms to another moment"]
    print_head("The HTML report", "history", *columns)
    print_row(path.name, f"{megabytes:.1f}", f"{opened:.2f}", f"{busy:.2f}", f"{scrub:.0f}")
