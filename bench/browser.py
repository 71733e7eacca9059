"""Debian's chromium, driven by Playwright."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Resolves once what the page has drawn so far is on the screen.
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


@contextmanager
def chromium() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    if not program:
        raise FileNotFoundError("there is no chromium: run scripts/setup browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
