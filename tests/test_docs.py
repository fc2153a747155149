"""The code in the README, the docs and the docstrings runs, and their links lead somewhere."""

import doctest
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuseg
from datasets import photos
from datasets.made_up import mattes
from gpuseg import io
from gpuseg.algorithms import registry
from tests.support import clips, gates, processes

PAGES = [processes.ROOT / "README.md", *sorted((processes.ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(
        f"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@each_page
def test_the_code_runs(page, command, tmp_path):
    script, shell = "\n".join(blocks(page, "python")), "\n".join(blocks(page, "sh"))
    signs = {"torch": "import torch", "dask": "chunked", "av": "clip.mp4", "tensorly": "tensorly"}
    if "dinov2" in script:
        gates.require_dinov2()
    for module, sign in signs.items():
        if sign in script + shell:
            gates.require_module(module, f"pip install {module}")
    Path("photos").mkdir()
    for name in (
        "photo.jpg",
        "image.png",
        "beach.jpg",
        "scene.tif",
        "photos/a.jpg",
        "photos/b.png",
    ):
        io.write_image(name, photos.photo("chelsea"))
    io.write_image("mask.png", photos.photo("chelsea")[..., 0] > 170)
    Path("plate").mkdir()
    for name in "plate/A01_w1.tif", "plate/A01_w2.tif":
        io.write_image(name, photos.photo("chelsea")[..., 0])
    io.write_labels("film.tif", photos.photo("chelsea").T)
    alpha = mattes.soft_disc(90, 120)[2][..., None]
    io.write_image("shot.jpg", alpha * [0.6, 0.3, 0.2] + (1 - alpha) * np.array([0.1, 0.8, 0.2]))
    if "clip.mp4" in script + shell:
        clips.film("clip.mp4", [clips.shot(step) for step in range(3)], codec="libx264")
        io.write_image("empty.png", clips.shot(subject=clips.GREEN))
    for line in re.findall(r"(?:^|&& )gpuseg (.*)", shell, re.MULTILINE):
        assert command(line)
    if "__main__" in script:  # It starts workers, so it needs a process of its own.
        done = processes.run([sys.executable, "-c", script], tmp_path)
        assert done.returncode == 0, done.stderr
    else:
        exec(compile(script, page.name, "exec"), {})


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                heading.lower().replace("`", "").replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("name", [registry.method_in(each).__name__ for each in registry.folders()])
def test_the_docstrings_examples(name):
    example = doctest.DocTestParser().get_doctest(getattr(gpuseg, name).__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
