"""Draw the manual's pictures from its own code: ``python -m docs.pictures.draw [PAGE ...]``."""

import contextlib
import re
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

import gpuseg
from gpuseg import regions
from tests.support import clips

FOLDER = Path(__file__).resolve().parent


def save(name, panels, height=300):
    """Set pictures side by side, each over its caption."""
    pictures = [Image.fromarray(np.uint8(each)).convert("RGB") for each in panels.values()]
    pictures = [each.resize((each.width * height // each.height, height)) for each in pictures]
    sheet = Image.new("RGB", (sum(each.width + 6 for each in pictures) - 6, height + 24), "white")
    left = 0
    for caption, picture in zip(panels, pictures, strict=True):
        sheet.paste(picture, (left, 0))
        ImageDraw.Draw(sheet).text((left + 2, height + 4), caption, "black", font_size=14)
        left += picture.width + 6
    sheet.save(FOLDER / f"{name}.jpg", quality=78, optimize=True)


def outlined(labels, picture, zoom=1):
    labels, picture = (each.repeat(zoom, 0).repeat(zoom, 1) for each in (labels, picture))
    return regions.overlay(labels, picture, start_label=0, thick=True)


def film_the_cup():
    """Cut a subject out as the example does, and set it before an unevenly lit screen."""
    matte = runpy.run_path(str(FOLDER.parents[1] / "examples/clicked_object.py"))["matte"]
    screen = np.linspace(0.7, 1.1, 600)[:, None] * clips.GREEN / 255
    alpha = matte.alpha[..., None]
    shot = np.uint8(255 * (alpha * matte.foreground + (1 - alpha) * screen).clip(0, 1))
    clips.film("clip.mp4", [np.roll(shot, step, 1) for step in range(3)], codec="libx264")


def jobs(plate, nuclei, scene, fields, wall, painted, bricks, photo, things, **_):
    save("nuclei", {well: outlined(nuclei[well], plate[well], 2) for well in plate}, 380)
    bands = scene[..., [50, 27, 17]]
    low, high = np.percentile(bands, [1, 99], axis=(0, 1))
    shown = np.uint8(255 * ((bands - low) / (high - low)).clip(0, 1))
    save("fields", {"Three of the bands": shown, "fields": outlined(fields, shown, 3)}, 435)
    taught = {
        "With no options": outlined(gpuseg.density_peaks(wall), wall),
        "The labels": outlined(np.pad(painted, ((0, len(wall) - len(painted)), (0, 0))), wall),
        "With the merger": outlined(bricks, wall),
    }
    save("taught", taught, 340)
    shot, keyed, moved = (
        clips.played(name)[0][0].clip(0, 255) for name in ("clip.mp4", "keyed.mov", "moved.mp4")
    )
    save("clip", {"clip.mp4": shot, "keyed.mov's alpha": keyed[..., 3], "moved.mp4": moved}, 240)
    plain = outlined(gpuseg.density_peaks(photo), photo)
    save("dinov2", {"Without features": plain, "With DINOv2's": outlined(things, photo)}, 420)


def slic(labels, **_):
    photo = data.astronaut()
    square = outlined(gpuseg.slic(photo, 400, 30), photo)
    save("slic", {"compactness=10": outlined(labels, photo), "compactness=30": square}, 400)


def watershed(coins, markers, by_ridges, bricks, chosen, **_):
    panels = {"markers": markers * 127, "by_ridges": outlined(by_ridges, coins)}
    save("watershed", panels | {"chosen, with no markers": outlined(chosen, np.uint8(bricks))})


def region_tools(photo, labels, picture, **_):
    save("regions", {"labels": outlined(labels, photo), "Merged to 12, in mean colours": picture})


def own_merger(coins, part, painted, counted, **_):
    labelled = outlined(np.pad(painted, ((0, len(coins) - len(part)), (0, 0))), coins)
    save("own-merger", {"painted": labelled, "counted, with the merger": outlined(counted, coins)})


def keying_controls(shot, logo, **_):
    plain, kept = (255 * gpuseg.matting.key(shot, keep=keep).alpha for keep in (None, logo))
    save("keep", {"shot": shot, "Its alpha": plain, "With keep=logo": kept}, 220)


def inputs(frame, labels, **_):
    low, high = gpuseg.estimate_range(frame)
    shown = np.uint8(255 * ((frame - low) / (high - low)).clip(0, 1))
    panels = {"From 0 to the hot pixel": frame // 257, "Over the default range": shown}
    save("inputs", panels | {"labels": outlined(labels, shown)}, 260)


def files(scene, **_):
    labels = gpuseg.felzenszwalb(scene)
    panels = {"--overlay": regions.overlay(labels, scene)}
    save("files", panels | {"--mean-color": regions.mean_image(labels, scene)})


DRAWINGS = {
    "inputs": inputs,
    "files": files,
    "keying-controls": keying_controls,
    "jobs": jobs,
    "slic": slic,
    "watershed": watershed,
    "regions": region_tools,
    "own-merger": own_merger,
}

if __name__ == "__main__":
    for page in sys.argv[1:] or DRAWINGS:
        text = (FOLDER.parent / f"{page}.md").read_text("utf-8")
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            if "clip.mp4" in text:
                film_the_cup()
            gpuseg.io.write_image("scene.tif", data.chelsea())
            names = {}
            exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)), names)
            DRAWINGS[page](**names)
