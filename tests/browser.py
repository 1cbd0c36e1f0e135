"""Looking at pages in Chromium, as a reader would."""

import contextlib
from pathlib import Path
from urllib.parse import unquote, urlparse

PHONE = {"width": 390, "height": 800}
# What reaches past the screen's edge, and cells whose text stands a few letters to a line.
_MISFITS = """() => [...document.querySelectorAll("body *")].filter(element => {
    const {right, width, height} = element.getBoundingClientRect();
    return right > innerWidth + 1 || (element.matches("td, th") && width < 40 && height > 70);
}).map(element => element.outerHTML.slice(0, 100))"""


@contextlib.contextmanager
def opened(program, only="file://", **viewport):
    """A page that can reach no address but those that start with `only`."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport=PHONE | viewport)
        page.route("**/*", lambda r: r.continue_() if r.request.url.startswith(only) else r.abort())
        page.set_default_timeout(60_000)
        yield page
        page.unroute_all(behavior="ignoreErrors")


def follow_every_link(page, start):
    """Checks that each page fits the screen and each link leads somewhere. Returns the files."""
    files = [Path(start)]
    for file in files:
        assert file.is_file(), f"A link to {file} is dead."
        if file.suffix != ".html":
            continue
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert page.evaluate(_MISFITS) == []
        for link in map(urlparse, page.evaluate("[...document.links].map(link => link.href)")):
            assert link.scheme == "file"
            assert not link.fragment or page.locator(f"#{link.fragment}").count() == 1
            if (target := Path(unquote(link.path))) not in files:
                files.append(target)
    return files
