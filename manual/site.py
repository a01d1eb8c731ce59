"""Collects the site's pages in one folder, for Zensical to build.

In the repository, the pages link to files outside docs/. The site includes the few of those that
are pages, and shows the path of any other in place of the link.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from manual import ROOT

PAGES = ROOT / "build" / "pages"
_DOCS = ROOT / "docs"
_FROM_ELSEWHERE = {
    ROOT / "CHANGELOG.md": PAGES / "changelog.md",
    ROOT / "charts/apexq/README.md": PAGES / "reference/chart.md",
    ROOT / "manual/site.css": PAGES / "site.css",
}
_LINK = re.compile(r"```.*?```|\[([^]]*)\]\((?!https?:)([^)#]+)(#[^)]*)?\)", re.DOTALL)


def collect_pages() -> None:
    copies = {path: PAGES / path.relative_to(_DOCS) for path in _DOCS.rglob("*.*")}
    copies |= _FROM_ELSEWHERE
    shutil.rmtree(PAGES, ignore_errors=True)
    for path, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".md":
            copy.write_text(_for_the_site(path, copies))
        else:
            shutil.copy(path, copy)


def _for_the_site(page: Path, copies: dict[Path, Path]) -> str:
    def relink(link: re.Match[str]) -> str:
        text, address, anchor = link.groups("")
        target = Path(os.path.normpath(page.parent / address))
        if not address:  # a code block
            return link[0]
        if not target.exists():  # Zensical checks only the links to pages
            sys.exit(f"{page.relative_to(ROOT)} links to {address}, which does not exist.")
        if target in copies:
            return f"[{text}]({os.path.relpath(copies[target], copies[page].parent)}{anchor})"
        path = target.relative_to(ROOT).as_posix()
        return f"`{path}`" if path.endswith(text.strip("`")) else f"{text} (`{path}`)"

    return _LINK.sub(relink, page.read_text())
