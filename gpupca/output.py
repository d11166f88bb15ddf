"""Files that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from gpupca.errors import GpupcaError, InputError, OutputError
from gpupca.stopping import tidying

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]
FIGURE_FORMATS = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff", "webp")
OTHER_FORMATS = (
    *("tsv", "txt", "dat", "json", "xls", "xlsx", "ods", "parquet", "feather", "html"),
    *("zarr", "grib", "grib2", "grb", "grb2", "npy", "npz", "mat", "pkl", "pickle", "h5ad"),
    *("gz", "bz2", "xz", "zst", "zip", "tar", *FIGURE_FORMATS),
)
"""A NetCDF file under such a name would deceive. Other endings, such as .nc4 or .v2, are free."""
FORMULA_STARTS = ("=", "+", "-", "@")
MOST_DPI = 1200


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Refuse a path that cannot be written or that is an input. Returns it, links resolved."""
    target = Path(path).expanduser().resolve()
    try:
        if target.exists() and not target.is_file():
            raise OutputError(f"cannot write {path}: it is a folder or a device, not a file")
        for source in (Path(name).expanduser().resolve() for name in inputs):
            same = source.exists() and target.exists() and source.samefile(target)
            if same or source in target.parents:
                raise OutputError(f"cannot write {path}: that would overwrite the input {source}")
        if not target.parent.is_dir():
            raise OutputError(f"cannot write {path}: the folder {target.parent} does not exist")
        if target.exists() and not os.access(target, os.W_OK):
            raise OutputError(f"cannot write {path}: the file is read-only")
        with _temporary(target) as trial:
            trial.touch(exist_ok=False)
    except GpupcaError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error
    return target


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot make the folder {folder}: {error.strerror}") from error


@contextmanager
def atomic(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    target = check_output(path, inputs)
    with _temporary(target) as temporary:
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        except GpupcaError:
            raise
        except (OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            # The netCDF library reports a full disk as "HDF error" or "Permission denied".
            if shutil.disk_usage(target.parent).free < 2**20:
                cause = "the disk is full"
            elif "HDF error" in cause:
                cause += "; the disk, your quota or the limit on file size may be exhausted"
            raise OutputError(f"cannot write {path}: {cause}") from error


def writes_csv(path: PathLike, is_table: bool = True) -> bool:
    """Whether the name asks for CSV and not NetCDF. One that asks for neither is refused."""
    suffix = Path(path).suffix.lower().lstrip(".")
    if suffix == "csv" and not is_table:
        raise OutputError(
            f"cannot write {path}: this output is no table, so its name must end in .nc; the "
            "commands index and project write a result's series as CSV"
        )
    if suffix in OTHER_FORMATS:
        formats = "NetCDF (.nc) or CSV (.csv)" if is_table else "NetCDF (.nc)"
        raise OutputError(f"cannot write {path}: this output is {formats}, and not .{suffix}")
    return suffix == "csv"


def as_text_cell(label: str) -> str:
    """A label that a spreadsheet will show as text, and not run as a formula."""
    return f"'{label}" if label.lstrip("'").lstrip().startswith(FORMULA_STARTS) else label


def figure_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower().lstrip(".")
    if suffix not in FIGURE_FORMATS:
        endings = ", .".join(FIGURE_FORMATS)
        raise OutputError(f"cannot write {path}: a figure's name ends in .{endings}")
    return suffix


def save_figure(figure: "Figure", path: PathLike, dpi: float = 200) -> None:
    """Write a figure whole or not at all, in the format that its name ends in."""
    kind = figure_format(path)
    if not 20 <= dpi <= MOST_DPI:
        raise InputError(f"dpi must be from 20 to {MOST_DPI}, not {dpi:g}")
    with atomic(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=dpi)


@contextmanager
def _temporary(target: Path) -> Iterator[Path]:
    temporary = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.part")
    with tidying(lambda: temporary.unlink(missing_ok=True)):
        yield temporary
