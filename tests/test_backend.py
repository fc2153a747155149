"""Device choice, and the checks on a kernel launch."""

import multiprocessing
import os
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuseg
from datasets import photos
from gpuseg.backend import CpuBackend, CudaFile, TooLarge, cuda, device_context, exchange
from gpuseg.backend.device import choose_gpu, cuda_problem
from gpuseg.imaging import color, smooth

PHOTO = photos.crop(20, 20)


def raising(error):
    def fail(*args, **kwargs):
        raise error

    return fail


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, gpuseg; print({'numpy', 'numba'} & set(sys.modules))"
    assert run_python(code) == "set()"


def test_a_cpu_call_leaves_optional_libraries_alone():
    code = (
        "import sys, gpuseg; gpuseg.felzenszwalb([[0, 1]], device='cpu');"
        "print({'cupy', 'torch', 'dask', 'sklearn', 'imagecodecs', 'PIL'} & set(sys.modules))"
    )
    assert run_python(code) == "set()"


def test_every_public_name_resolves():
    assert all(getattr(gpuseg, name) for name in gpuseg.__all__)
    assert not hasattr(gpuseg, "quickshift")


def test_auto_moves_host_arrays_to_a_gpu_and_the_environment_overrides(emulated, monkeypatch):
    assert (choose_gpu(), choose_gpu("cuda:1"), choose_gpu("cpu")) == (0, 1, None)
    monkeypatch.setattr(exchange, "SMALL_PIXELS", 100)
    monkeypatch.setenv("GPUSEG_DEVICE", "cpu")
    gpuseg.felzenszwalb(PHOTO)
    assert emulated.launches == []
    assert type(gpuseg.felzenszwalb(PHOTO, device="auto")) is np.ndarray
    assert emulated.launches


@pytest.mark.parametrize("channels", [(), (3,)])
def test_auto_keeps_small_host_images_on_the_cpu(cupy, channels):
    def gpu_for(image):
        with device_context(image) as context:
            return context.gpu

    small, large = (np.zeros((side, side, *channels), np.uint8) for side in (256, 600))
    assert [gpu_for(each) for each in (small, small.T, large, large.T)] == [None, None, 0, 0]
    assert gpu_for(cupy.asarray(small)) == 0


def test_a_small_host_image_does_not_even_import_cupy(replace_cupy):
    imported = []
    replace_cupy(imported.append)
    gpuseg.felzenszwalb(PHOTO)
    assert imported == []


def test_bad_device_names_are_explained(emulated, monkeypatch):
    with pytest.raises(ValueError, match="device must be 'auto'"):
        choose_gpu("gpu")
    with pytest.raises(ValueError, match="the last GPU is cuda:1"):
        choose_gpu("cuda:2")
    monkeypatch.setenv("GPUSEG_DEVICE", "gpu")
    with pytest.raises(ValueError, match="GPUSEG_DEVICE"):
        choose_gpu()


def test_without_cupy_auto_is_silent_and_cuda_says_what_to_install(replace_cupy):
    replace_cupy(raising(ModuleNotFoundError("No module named 'cupy'", name="cupy")))
    assert choose_gpu() is None
    with pytest.raises(RuntimeError, match=r"CuPy is not installed.*cuda13"):
        gpuseg.felzenszwalb(PHOTO, device="cuda")


def test_without_a_driver_auto_is_silent(replace_cupy):
    runtime = SimpleNamespace(driverGetVersion=lambda: 0)
    replace_cupy(lambda name: SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    assert choose_gpu() is None
    assert "no NVIDIA driver" in cuda_problem().reason


def test_a_broken_cupy_warns_once_and_uses_the_cpu(replace_cupy, monkeypatch):
    monkeypatch.setattr(exchange, "SMALL_PIXELS", 100)
    replace_cupy(raising(ImportError("libnvrtc.so.13: cannot open shared object file")))
    with pytest.warns(RuntimeWarning, match="libnvrtc") as caught:
        first, second = gpuseg.felzenszwalb(PHOTO), gpuseg.felzenszwalb(PHOTO)
    assert len(caught) == 1
    assert_array_equal(first, second)


def test_a_failure_on_the_gpu_is_raised(emulated, monkeypatch):
    monkeypatch.setattr(exchange, "SMALL_PIXELS", 100)
    monkeypatch.setattr(cuda.CudaBackend, "launch", raising(RuntimeError("illegal address")))
    with pytest.raises(RuntimeError, match="illegal address"):
        gpuseg.felzenszwalb(PHOTO)


def test_the_pools_limit_counts_as_the_gpus(emulated):
    emulated.pool_limit = 50_000_000
    with pytest.raises(TooLarge, match=r"the GPU has free 0\.[01] GB"):
        gpuseg.felzenszwalb(np.zeros((700, 700), np.uint8), device="cuda")


def test_torch_gives_up_its_cache_only_when_a_call_needs_it(emulated, torch, monkeypatch):
    emptied = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(emulated.allocate(-held)))
    expected = gpuseg.felzenszwalb(PHOTO, device="cuda")
    assert emptied == []
    emulated.allocate(held := cuda.import_cupy().cuda.runtime.memGetInfo()[0] - 1000)
    assert_array_equal(gpuseg.felzenszwalb(PHOTO, device="cuda"), expected)
    assert len(emptied) == 1


def _segment_in_child():
    return cuda_problem().reason, gpuseg.felzenszwalb(photos.mosaic(600, 600))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_cuda_started_uses_the_cpu(cupy):
    expected = gpuseg.felzenszwalb(photos.mosaic(600, 600), device="cpu")
    gpuseg.felzenszwalb(PHOTO, device="cuda")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # About threads.
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        reason, labels = pool.apply_async(_segment_in_child).get(timeout=120)
    assert "forked" in reason
    assert_array_equal(labels, expected)


def test_a_child_forked_after_torch_started_cuda_uses_the_cpu(emulated, torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)  # Fails if torch drops it.
    assert choose_gpu() is None


def test_release_memory_empties_the_pools_that_were_used(emulated):
    gpuseg.release_memory()
    assert emulated.released == []
    gpuseg.felzenszwalb(PHOTO, device="cuda:1")
    gpuseg.release_memory()
    assert emulated.released == [1, "pinned"]


def test_kernels_work_where_no_cache_can_be_written(tmp_path):
    blocked = tmp_path / "file"
    blocked.touch()
    code = (
        "import os, numba.core.caching as caching; caching.CacheImpl._locator_classes = []\n"
        "from gpuseg.backend import cuda, jit\n"
        "cuda.import_module = lambda _: os.makedirs(os.environ['CUPY_CACHE_DIR'], exist_ok=True)\n"
        "cuda.import_cupy()\n"
        "print(jit(lambda x: x + 1)(1))"
    )
    assert run_python(code, CUPY_CACHE_DIR=str(blocked / "cache")) == "2"


def blur_arguments(xp):
    return {
        "source": xp.arange(8.0),
        "length": 8,
        "stride": 1,
        "taps": xp.full(1, 2.0),
        "radius": 0,
        "target": xp.zeros(8),
    }


@pytest.mark.parametrize(
    ("name", "spoil", "error"),
    [
        ("source", lambda a: a.astype(np.int32), "source must hold float or double"),
        ("target", lambda a: a.astype(np.float32), "target must hold double"),
        ("source", lambda a: a[::-1], "source must be contiguous"),
        ("source", lambda a: [0.0] * 8, "source must be an array of this backend"),
        ("length", lambda n: 8.0, "length must be int64"),
    ],
)
def test_a_launch_checks_its_arguments(backend, name, spoil, error):
    arguments = blur_arguments(backend.xp)
    arguments[name] = spoil(arguments[name])
    with pytest.raises(TypeError, match=error):
        backend.launch(smooth.blur_axis, 8, **arguments)


def test_a_launch_checks_them_again_after_a_good_one(backend):
    arguments = blur_arguments(backend.xp)
    backend.launch(smooth.blur_axis, 8, **arguments)
    for spoilt, error in (arguments["source"][::-1], "contiguous"), ([0.0], "must be an array"):
        with pytest.raises(TypeError, match=error):
            backend.launch(smooth.blur_axis, 8, **arguments | {"source": spoilt})


def test_a_constant_is_uploaded_once_for_each_value_and_type(cupy):
    backend, table = cuda.CudaBackend(cupy), np.int32([1, 2])
    first = backend.constant(table)
    assert backend.constant(table.copy()) is first
    for other in table + 1, table.view(np.float32), table[None]:
        assert_array_equal(backend.constant(other).get(), other, strict=True)
    gpuseg.release_memory()
    assert_array_equal(first.get(), table)


def test_a_launch_takes_exactly_the_declared_names_in_any_order(backend):
    arguments = dict(reversed(blur_arguments(backend.xp).items()))
    backend.launch(smooth.blur_axis, 8, **arguments)
    assert_array_equal(backend.to_host(arguments["target"]), np.arange(0, 16, 2))
    with pytest.raises(TypeError, match="blur_axis has no parameter 'sigma'"):
        backend.launch(smooth.blur_axis, 8, **arguments, sigma=1.0)
    del arguments["stride"]
    with pytest.raises(TypeError, match="blur_axis needs the argument 'stride'"):
        backend.launch(smooth.blur_axis, 8, **arguments)


def test_a_cpu_body_must_match_its_cuda_declaration():
    def rescale(start, stop, pixels, gain, low, out): ...

    with pytest.raises(TypeError, match="other parameters"):
        CudaFile(color.__file__).cpu_impl(rescale)


def test_an_error_in_a_worker_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setenv("GPUSEG_THREADS", "3")
    with CpuBackend() as backend, pytest.raises(ZeroDivisionError):
        backend.map(lambda i: 1 / (i - 500), range(1000))
