"""The pages' `python` and `sh` blocks run, and their links lead somewhere.

A page's blocks run in order, in a folder that holds `penguins.csv` and `models/penguins`. What can't run
there, such as a server, is shown in a `console` block.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from rimba.training.demo import PENGUINS
from tests.pages import PAGES, README, ROOT, blocks, tokens


def over(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def links(page):
    """The relative ones, as pairs of a file and an anchor."""
    inline = [child for token in tokens(page) for child in token.children or ()]
    addresses = [urlsplit(token.attrGet("href") or token.attrGet("src") or "") for token in inline]
    return {
        ((page.parent / unquote(each.path or page.name)).resolve(), unquote(each.fragment))
        for each in addresses
        if not each.scheme and (each.path or each.fragment)
    }


def anchors(page):
    """As GitHub makes them from the headings."""
    parsed = tokens(page)
    titles = [parsed[i + 1].content for i, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@over([page for page in PAGES if blocks(page, "python", "sh")])
def test_the_examples_run(page, penguins_model, tmp_path, monkeypatch):
    shutil.copy(PENGUINS, tmp_path)
    shutil.copytree(penguins_model, tmp_path / "models/penguins")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "__main__"}
    for block in blocks(page, "python", "sh"):
        n_lines_before = block.map[0] + 1
        if block.info == "python":
            exec(compile("\n" * n_lines_before + block.content, page, "exec"), names)
        else:
            done = subprocess.run(["bash", "-eu", "-c", block.content], capture_output=True, text=True)
            assert done.returncode == 0, f"{page.name}:{n_lines_before}\n{block.content}\n{done.stderr}"


@over(PAGES)
def test_no_example_escapes_by_another_name_for_its_language(page):
    assert [block.map for block in blocks(page, "bash", "shell", "py", "python3", "pycon")] == []


@over(PAGES)
def test_the_links_resolve(page):
    broken = [
        (os.path.relpath(file, ROOT), anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} <= {README}
