"""The mean of all the frames in HDF5, TIFF and FITS files, which several processes read at once.

    python stack_frames.py mean.npy scan.h5 camera.tif sky.fits ...

The frames must have one shape, and be all floats or all of one integer type.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import gpusum


def hdf5_frames(path: Path) -> Iterator[Any]:
    import h5py

    with h5py.File(path) as file:
        yield from file["entry/data/data"]  # where NeXus has them


def tiff_frames(path: Path) -> Iterator[Any]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        yield from (page.asarray() for page in file.pages)


def fits_frames(path: Path) -> Iterator[Any]:
    from astropy.io import fits

    with fits.open(path) as file:
        yield from (unit.data for unit in file if unit.is_image and unit.data is not None)


READERS = {".h5": hdf5_frames, ".tif": tiff_frames, ".fits": fits_frames}


def push_frames(endpoint: str, path: Path) -> None:
    with gpusum.connect(endpoint) as client:
        total = client.total("frames")
        for frame in READERS[path.suffix](path):
            total.push(frame)


def main(output: str, *files: str) -> None:
    with gpusum.worker() as worker, gpusum.connect(worker.endpoint) as client:
        total = client.create_total("frames")
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            list(pool.map(partial(push_frames, worker.endpoint), map(Path, files)))
        snapshot = total.snapshot(mean=True, dtype=np.float64)
    np.save(output, snapshot.value)
    print(f"the mean of {snapshot.pushes} frames is in {output}")


if __name__ == "__main__":
    main(*sys.argv[1:])
