"""The example that stacks frames from HDF5, TIFF and FITS."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
import tifffile
from astropy.io import fits

import harness.package  # noqa: F401 (the example imports gpusum)
from harness.programs import ROOT


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_frames_from_three_formats_give_their_mean(tmp_path, dtype):
    frames = np.random.default_rng(0).integers(0, 1 << 16, (12, 200, 300)).astype(dtype)
    files = [tmp_path / name for name in ("a.h5", "b.tif", "c.fits")]
    with h5py.File(files[0], "w") as file:
        file.create_dataset("entry/data/data", data=frames[:5], compression="gzip")
    tifffile.imwrite(files[1], frames[5:10], byteorder=">", photometric="minisblack")
    fits.HDUList([fits.PrimaryHDU(), *map(fits.ImageHDU, frames[10:])]).writeto(files[2])

    command = [sys.executable, ROOT / "client/examples/stack_frames.py", tmp_path / "mean.npy"]
    assert "of 12 frames" in subprocess.check_output([*command, *files], text=True, timeout=120)
    assert np.array_equal(np.load(tmp_path / "mean.npy"), frames.mean(0, np.float64))
