"""gpupca demo"""

import argparse
from pathlib import Path
from typing import Any

import gpupca
from gpupca.cli import arguments
from gpupca.output import atomic, make_folder

TITLE = "gpupca's synthetic sample field"


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("folder", nargs="?", default="gpupca-demo", metavar="DIR")
    arguments.add_running(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from gpupca.plot import save_sheet
    from gpupca.results.netcdf import write_netcdf

    folder = Path(args.folder).expanduser()
    data, output, figure = (folder / f"demo_{name}" for name in ("sst.nc", "eofs.nc", "eofs.png"))
    make_folder(folder)
    with atomic(data) as temporary:
        write_netcdf(sample_field(), temporary)
    with arguments.running(args):
        result = gpupca.eof(gpupca.open_field(data).anomalies("month"), modes=6)
    result.save(output)
    save_sheet(result, figure)
    return {"output": str(output), "figure": str(figure), **result.summary()}


def sample_field() -> Any:
    """Forty years of a made-up ocean: seasons, three modes of variability, noise and land."""
    import numpy as np
    import pandas as pd
    import xarray as xr

    generator = np.random.default_rng(1)
    time = pd.date_range("1981-01-01", periods=480, freq="MS")
    lat, lon = np.arange(-59.0, 60, 2), np.arange(121.0, 290, 2)
    y, x = lat[:, None], lon[None, :]

    def blob(north: float, east: float, height: float, width: float) -> Any:
        return np.exp(-(((y - north) / height) ** 2) - ((x - east) / width) ** 2)

    def series(period: float, memory: float) -> Any:
        swing, record = 2 * memory * np.cos(2 * np.pi / period), [0.0, 0.0]
        for shock in generator.normal(size=2 * len(time)):
            record.append(swing * record[-1] - memory**2 * record[-2] + shock)
        values = np.array(record[-len(time) :])
        return (values / values.std())[:, None, None]

    season = np.cos(2 * np.pi * (time.month.values[:, None, None] - 8) / 12) * y / 15
    sst = 301 - 22 * np.sin(np.radians(y)) ** 2 + season + 0 * x
    sst += series(48, 0.9) * (1.3 * blob(0, 240, 10, 45) - 0.5 * blob(0, 150, 22, 22))
    sst += series(200, 0.85) * (0.9 * blob(38, 180, 10, 32) - 0.5 * blob(42, 228, 16, 12))
    sst += series(20, 0.7) * 0.55 * (blob(-38, 195, 11, 22) - blob(-42, 245, 11, 22))
    sst += 0.35 * generator.normal(size=sst.shape)
    land = (
        blob(48, 268, 26, 30)
        + blob(-18, 296, 30, 16)
        + blob(-25, 132, 14, 22)
        + blob(52, 118, 24, 22)
    )
    sst = np.where(land > 0.4, np.nan, sst).astype(np.float32)
    attrs = {"units": "K", "long_name": "sea surface temperature"}
    encoding = {"chunksizes": (1, len(lat), len(lon)), "zlib": True, "complevel": 1}
    coords = {
        "time": time,
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    variable = xr.Variable(("time", "lat", "lon"), sst, attrs, encoding)
    return xr.Dataset({"sst": variable}, coords, {"title": TITLE})
