"""Clips: what is read from them, what is written, and what a failure leaves."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import tracemalloc
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.signal import correlate

import gpuseg
from gpuseg import io
from tests.support import gates, processes
from tests.support.clips import GREEN, SKIN, TONE, WHITE, film, heard, played, shot

CLUSTER = b"\x1f\x43\xb6\x75"  # Its ID in Matroska.


@pytest.fixture(autouse=True)
def av(command):
    """PyAV, and an empty folder to work in."""
    return gates.require_module("av", "install the 'video' extra")


def listing():
    return sorted(str(path) for path in Path().rglob("*"))


@pytest.mark.parametrize("name", ["out.mov", "out.webm", "out.mp4"])
@pytest.mark.parametrize("sound", ["aac", "pcm_s16le"])
def test_a_clip_keeps_its_colours_uneven_timing_and_sound(command, name, sound):
    times = [0, 40, 80, 200, 233, 440]
    film("in.mp4", [shot(4 * step) for step in range(6)], times, matrix=6, sound=sound)
    is_over = name == "out.mp4"
    said = command(f"matte in.mp4 --screen -o {name}" + " --background blue" * is_over)
    assert said == f"{name}: 6 frames\n"
    frames, found = played(name)
    assert found == times
    for step, frame in enumerate(frames):
        assert_allclose(frame[20:28, 16 + 4 * step].mean(0), (*SKIN, 255), atol=3)
        behind = (0, 0, 255, 255) if is_over else (0, 0, 0, 0)
        assert_allclose(frame[:4].mean((0, 1)), behind, atol=3)
    likeness = correlate(heard(name), TONE, "same") / (TONE @ TONE)
    assert 0.95 < likeness.max() < 1.05
    lag = likeness.argmax() - TONE.size // 2
    assert abs(lag) <= (48 if name == "out.webm" else 0)  # WebM counts in milliseconds.


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize(("matrix", "is_full"), [(1, False), (1, True), (6, False), (9, False)])
def test_the_matrix_range_and_depth_are_the_files(matrix, is_full, bits):
    frame = shot()
    frame[12:24, 8:32] = WHITE
    film("in.mkv", [frame], matrix=matrix, bits=bits, is_full=is_full)
    assert io.key_clip("in.mkv", "%d.tif") == io.key_clip("in.mkv", "out.mov") == 1
    still = io.read_image("1.tif")
    assert still.dtype == (np.uint8 if bits == 8 else np.uint16)
    for found in still * (255 / np.iinfo(still.dtype).max), played("out.mov")[0][0]:
        assert_allclose(found[[18, 30], 20, :3], [WHITE, SKIN], atol=2 if bits == 8 else 0.6)


@pytest.mark.parametrize(("shape", "matrix"), [((48, 64), 6), ((580, 64), 1)])
def test_an_untagged_clip_has_the_matrix_of_its_size(shape, matrix):
    film("in.mkv", [shot(0, shape)], matrix=matrix, tags={"colorspace": 2})
    io.key_clip("in.mkv", "%d.png")
    assert_allclose(io.read_image("1.png")[24, 20], SKIN, atol=1)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_clip_is_turned_upright_with_its_pixels_aspect(av, degrees, is_mirrored):
    frame = shot(0, (53, 67))
    film("in.mp4", [frame], turn=(degrees, is_mirrored), tags={"sample_aspect_ratio": 2})
    io.key_clip("in.mp4", "out.mov")
    subject = np.rot90(frame[..., 0] > 100, degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert_array_equal(played("out.mov")[0][0, ..., 3] > 128, subject)
    with av.open("out.mov") as file:
        assert file.streams[0].sample_aspect_ratio == (Fraction(1, 2) if degrees % 180 else 2)


def test_odd_sides_and_hdr_tags(av):
    tags = {"color_primaries": 9, "color_trc": 18}
    film("in.mkv", [shot(0, (49, 65))], matrix=9, bits=10, tags=tags)
    io.key_clip("in.mkv", "out.webm")
    with pytest.warns(UserWarning, match="padded to 66x50"):
        io.key_clip("in.mkv", "out.mp4", background="black")
    for name, size, layout in ("out.webm", 65, "yuv420p"), ("out.mp4", 66, "yuv420p10le"):
        with av.open(name) as file:
            own = file.streams[0].cctx
            assert (own.width, own.pix_fmt) == (size, layout)
            assert (own.colorspace, own.color_primaries, own.color_trc) == (9, 9, 18)


@pytest.mark.parametrize("name", ["once.mov", "once.webm"])
def test_a_clips_own_alpha_multiplies_the_keys(name):
    film("in.mkv", [shot()] * 2)
    everything, left = np.ones((48, 64)), np.arange(64) < np.full((48, 1), 20)
    io.key_clip("in.mkv", name, keep=everything, garbage=left)
    io.key_clip(name, "%d.png", keep=everything)
    alpha = np.asarray(Image.open("2.png"))[..., 3]
    assert alpha[:, :16].max() < 3
    assert alpha[:, 24:].min() > 252


def test_the_command_keys_as_a_keyer_does_with_its_controls_and_stills(command):
    film("in.mkv", [shot(step) for step in range(3)])
    keep, garbage = np.zeros((2, 48, 64), bool)
    keep[:6, :6] = garbage[30:, :14] = True
    guides = {"plate": shot(subject=GREEN), "keep": keep, "garbage": garbage}
    for name, picture in guides.items():
        io.write_image(f"{name}.png", picture)
    controls = {"tolerance": 0.05, "black": 0.1, "white": 0.9, "choke": 1.5, "despill": 0.5}
    options = [f"--{name} {value}" for name, value in controls.items()]
    options += [f"--{name} {name}.png" for name in guides]
    command(f"matte in.mkv --screen {' '.join(options)} -o a/%03d.png --alpha alpha.mov")
    keyer = gpuseg.matting.Keyer(**controls)
    for step, gray in enumerate(played("alpha.mov")[0]):
        expected = 255 * keyer(shot(step), **guides).alpha
        assert_allclose(np.asarray(Image.open(f"a/00{step + 1}.png"))[..., 3], expected, atol=3)
        assert_allclose(gray[..., 1], expected, atol=5)
    io.write_image("in.png", shot())
    command(f"matte in.png --screen {' '.join(options)} -o out.png")
    expected = 255 * gpuseg.matting.key(shot(), **guides, **controls).alpha
    assert_allclose(np.asarray(Image.open("out.png"))[..., 3], expected, atol=1)


def test_the_commands_mask_is_refined(command):
    mask = shot()[::2, ::2, 0] > 100
    io.write_image("in.png", shot(1))
    io.write_image("mask.png", mask)
    command("matte in.png --mask mask.png -o out.png")
    expected = 255 * gpuseg.matting.refine(shot(1), mask).alpha
    assert_allclose(np.asarray(Image.open("out.png"))[..., 3], expected, atol=1)


def test_other_clips_play_along_by_time_and_hold_their_last_frame(command):
    film("in.mkv", [shot()] * 6)
    film("back.mkv", [np.full((20, 20, 3), gray) for gray in (50, 150)], [0, 100])
    film("drop.mkv", [np.full((48, 64, 3), gray) for gray in (0, 0, 0, 0, 255)])
    command("matte in.mkv --screen --background back.mkv --garbage drop.mkv -o %d.png")
    frames = np.array([io.read_image(f"{number}.png") for number in range(1, 7)])
    assert_allclose(frames[:, 0, 0, 0], [50, 50, 150, 150, 150, 150], atol=1)
    assert_allclose(frames[:, 24, 20, 0], [SKIN[0]] * 4 + [150] * 2, atol=1)


def test_a_background_is_not_stretched_by_wide_pixels():
    film("in.mp4", [shot(40, (48, 128))], tags={"sample_aspect_ratio": Fraction(1, 2)})
    behind = np.zeros((48, 64, 3), np.uint8)
    behind[:10, :10] = 255
    io.key_clip("in.mp4", "%d.png", background=behind)
    square = io.read_image("1.png")[:11, :40, 0] > 128
    assert (square[:, 0].sum(), square[0].sum()) == (10, 20)


def test_a_clip_may_open_on_black():
    black = np.zeros((48, 64, 3), np.uint8)
    film("in.mkv", [black, black, shot(), shot()])
    assert io.key_clip("in.mkv", "out.mov") == 4
    assert_array_equal(played("out.mov")[0][3, ..., 3] > 128, shot()[..., 0] > 100)
    film("none.mkv", [black] * 2)
    with pytest.raises(ValueError, match="found no green"):
        io.key_clip("none.mkv", "out.mov")


def test_joined_recordings_play_one_after_the_other():
    film("one.ts", [shot()] * 13, codec="libx264", sound="aac")
    Path("in.ts").write_bytes(2 * Path("one.ts").read_bytes())
    assert io.key_clip("in.ts", "out.mov") == 26
    assert set(np.diff(played("out.mov")[1])) == {40}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--screen -o out.mp4", ".mp4 holds no transparency; give a background"),
        ("--screen -o %d.jpg", ".jpg holds no transparency"),
        ("--screen -o out.png", "it holds one picture; number the clip's frames"),
        ("--screen -o out.avi", "a clip goes to .mov"),
        ("--screen -o out.mov --alpha alpha.png", "it holds one picture"),
        ("--screen -o in.mov", "already reads or writes it"),
        ("--screen -o out.mov --time 3", "do not apply to a clip"),
        ("--mask m.png -o out.mov", "a clip needs --screen"),
    ],
)
def test_what_cannot_work_is_refused_before_the_clip_is_read(command, options, message):
    Path("in.mov").write_text("not a clip")
    with pytest.raises(SystemExit, match=message):
        command(f"matte in.mov {options}")
    assert listing() == ["in.mov"]


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_damaged_clip_leaves_the_outputs_as_they_were(name, is_cut):
    noise = np.random.default_rng(0).integers(0, 40, (20, 48, 64, 3), np.uint8)
    options = {"movflags": "+faststart"} if name == "in.mp4" else None
    film(name, shot() + noise, codec="libx264", options=options)
    io.key_clip(name, "out.mov", alpha_path="%02d.png")
    data = bytearray(Path(name).read_bytes())
    middle = len(data) * 6 // 10
    data[middle : None if is_cut else middle + 2000] = b"" if is_cut else bytes(2000)
    Path(name).write_bytes(data)
    before = {each: Path(each).read_bytes() for each in listing()}
    with pytest.raises(ValueError, match=f"cannot read {name}: it is (damaged|cut short)"):
        io.key_clip(name, "out.mov", gpuseg.matting.Keyer(choke=3), alpha_path="%02d.png")
    assert {each: Path(each).read_bytes() for each in listing()} == before


@pytest.mark.parametrize("cluster", [2, -1])
def test_frames_that_matroskas_reader_would_skip_are_damage(cluster):
    film("in.mkv", [shot()] * 50, options={"cluster_time_limit": "400"})
    parts = Path("in.mkv").read_bytes().split(CLUSTER)
    parts[cluster] = bytes(16) + parts[cluster][16:]
    Path("in.mkv").write_bytes(CLUSTER.join(parts))
    with pytest.raises(ValueError, match="it is damaged"):
        io.key_clip("in.mkv", "out.mov")


def test_a_sequence_replaces_the_whole_of_an_earlier_one_and_nothing_else():
    film("long.mkv", [shot()] * 3)
    film("short.mkv", [shot()] * 2)
    io.key_clip("long.mkv", "a/%02d.png")
    io.key_clip("short.mkv", "a/%02d.png")
    assert sorted(os.listdir("a")) == ["01.png", "02.png"]
    Image.fromarray(shot()).save("a/03.png")
    with pytest.raises(ValueError, match=r"03\.png is not gpuseg's"):
        io.key_clip("long.mkv", "a/%02d.png")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_leaves_the_old_file(stop):
    film("in.mkv", [shot()] * 600)
    Path("out.mov").write_text("old")
    line = [sys.executable, "-m", "gpuseg", "matte", "in.mkv", "--screen", "-o", "out.mov"]
    heeds = partial(signal.signal, stop, signal.SIG_DFL)  # A background job inherits no Ctrl-C.
    options = {"env": processes.environment(), "stderr": subprocess.PIPE, "preexec_fn": heeds}
    with subprocess.Popen(line, **options) as process:
        while process.poll() is None and not any(Path().glob(".gpuseg-*/new.mov")):
            time.sleep(0.005)
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert (listing(), Path("out.mov").read_text()) == (["in.mkv", "out.mov"], "old")


def test_memory_does_not_grow_and_progress_counts_the_frames():
    peaks, steps = [], []
    for count in 5, 5, 60:
        film("in.mkv", [shot(0, (120, 160))] * count)
        steps.clear()
        tracemalloc.start()
        io.key_clip("in.mkv", "out.mov", progress=lambda *step: steps.append(step))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 25 * 120 * 160 * 3
    assert steps[-60:] == [("frames", done, 60) for done in range(1, 61)]


def test_neither_a_name_nor_a_playlist_opens_a_url():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = "{}:{}".format(*server.getsockname())
        url = f"http://{address}/a.ts"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        Path("web.m3u8").write_text(hls.format(url))
        Path("list.mp4").write_text(f"ffconcat version 1.0\nfile {url}\n")
        for name in url, "web.m3u8", "list.mp4":
            with pytest.raises((ValueError, OSError)):
                io.key_clip(name, "out.mov")
        film("a.ts", [shot()], codec="libx264")
        Path("local.m3u8").write_text(hls.format("a.ts"))
        assert io.key_clip("local.m3u8", "out.mov") == 1
        if os.name == "posix":
            film(f"tcp:{address}.mkv", [shot()])
            assert io.key_clip(f"tcp:{address}.mkv", f"tcp:{address}.mov") == 1
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_folders_clips_and_pictures_each_get_their_own_format(command):
    os.mkdir("in")
    film("in/a.mkv", [shot()] * 2)
    io.write_image("in/a.jpg", shot())
    for _ in range(2):  # The second run knows the first's files.
        records = json.loads(command("matte in --screen -o out --alpha out --json"))["files"]
    assert [each.get("frames") for each in records] == [None, 2]
    assert sorted(os.listdir("out")) == ["a-alpha.mov", "a-alpha.png", "a.mov", "a.png"]
    for _ in range(2):
        command("matte in --screen -o web --format webm")
    assert os.listdir("web") == ["a.webm"]
    command("matte in --screen -o all --format png")
    assert sorted(os.listdir("all")) == ["a.00001.png", "a.00002.png", "a.png"]
    command("felzenszwalb in -o labels")
    assert os.listdir("labels") == ["a.tif"]
    with pytest.raises(SystemExit, match="it is a clip"):
        command("felzenszwalb in/a.mkv -o labels")


def test_without_pyav_a_clip_names_the_extra_and_a_folders_pictures_are_keyed(command, monkeypatch):
    os.mkdir("in")
    film("in/a.mkv", [shot()])
    io.write_image("in/b.png", shot())
    monkeypatch.setitem(sys.modules, "av", None)
    for module in "reading", "movies", "sequences":
        monkeypatch.delitem(sys.modules, f"gpuseg.io.video.{module}", raising=False)
    with pytest.raises(SystemExit, match="install gpuseg's video extra"):
        command("matte in/a.mkv --screen -o out.mov")
    command("matte in --screen -o out")
    assert os.listdir("out") == ["b.png"]
