"""Files and stores behind fsspec, whose passwords and tokens no message may show."""

import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, TypeVar

from gpupca.errors import InputError, MissingPackageError, require
from gpupca.sources.formats.folders import DATA_SUFFIXES, TIFF_SUFFIXES, in_natural_order
from gpupca.sources.formats.signatures import ZARR_MARKS

T = TypeVar("T")

HEAD_BYTES = 16 << 10
"""The first request, which holds most of a usual NetCDF-4 file's description."""
NAMED_FILES = DATA_SUFFIXES | TIFF_SUFFIXES | {".json", ".parq", ".parquet"}
RETRY_SECONDS = (0.2, 1.0)
"""Among thousands of requests a few fail for no lasting reason."""
VERSION_KEYS = ("etag", "last-modified", "lastmodified", "last_modified", "mtime", "created")
"""What file systems call the facts that change with a file's content."""
URL = re.compile(r"([a-z][\w+.-]+::)*[a-z][\w+.-]+://", re.I)
CREDENTIAL = re.compile(r"token|sig|key|auth|secret|pass|cred|expire|policy|^x-|^s\w{1,4}$", re.I)
"""Names in a URL's query that grant access, and do not say which file is meant."""


class Absent(InputError):
    """There is no such file."""


class Denied(InputError):
    """The server refuses. Some do so for every file that does not exist."""


def is_url(item: object) -> bool:
    return isinstance(item, str) and bool(URL.match(item))


def public_name(url: str) -> str:
    """The URL without its user, password, query and fragment."""
    user = r"[^/?]*@"
    user_with_unescaped_password = r"[^/:?\[]+:(?!\d+(?:[/?]|$)).*@"
    login = rf"(?<=://)(?:{user_with_unescaped_password}|{user})"
    links = re.split(r"::(?=[\w+.-]+://)", url)
    return "::".join(re.split(r"[?#]", re.sub(login, "", link))[0] for link in links)


@dataclass(frozen=True, eq=False)
class Remote:
    """A file or a folder. Workers are sent this, with its credentials, and nothing else is."""

    name: str
    """How messages and results name it."""
    filesystem: Any = field(repr=False)
    path: str = field(repr=False)

    @classmethod
    def of_url(cls, url: str, options: Mapping[str, Any]) -> "Remote":
        name = public_name(url)
        fsspec = require("fsspec", f"{name}: a URL", "'gpupca[remote]'")
        filesystem, path = guarded(name, lambda: fsspec.core.url_to_fs(url, **options))
        return cls(name, filesystem, path)

    @classmethod
    def on(cls, filesystem: Any, path: str) -> "Remote":
        """On a file system that the caller made."""
        filesystem = _blocking(filesystem)
        return cls(public_name(filesystem.unstrip_protocol(path)), filesystem, path)

    def __str__(self) -> str:
        return self.name

    @property
    def over_http(self) -> bool:
        return "http" in self.filesystem.protocol

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @cached_property
    def info(self) -> dict[str, Any]:
        return guarded(self.name, lambda: self.filesystem.info(self.path))

    @cached_property
    def head(self) -> bytes:
        if self.info.get("size") is None:
            return self._range(0, HEAD_BYTES)
        return self.read(0, min(HEAD_BYTES, self.info["size"]))

    def unvisited(self) -> "Remote":
        """A copy without what was fetched, to keep for later."""
        return replace(self)

    def child(self, key: str) -> "Remote":
        folder, query = self._path_and_query()
        path = "/".join(filter(None, [folder.rstrip("/"), key])) + query
        return Remote(f"{self.name.rstrip('/')}/{key}", self.filesystem, path)

    def content(self) -> bytes:
        return guarded(self.name, lambda: self.filesystem.cat_file(self.path))

    def read(self, start: int, stop: int) -> bytes:
        data = self._range(start, stop) if stop > start else b""
        if len(data) != stop - start:
            raise InputError(
                f"{self.name}: the file is truncated or has changed: "
                f"{len(data)} bytes came for the {stop - start} at byte {start}"
            )
        return data

    def exists(self) -> bool:
        try:
            return bool(self.info)
        except (Absent, Denied):
            return False

    @cached_property
    def is_store(self) -> bool:
        """Whether this is a Zarr store. The server is asked only if the suffix does not tell."""
        if "reference" in self.filesystem.protocol:
            return True
        if self.suffix in NAMED_FILES:
            return self.suffix == ".zarr"
        return any(self.child(mark).exists() for mark in ZARR_MARKS)

    def names(self) -> list[str]:
        """What a folder holds."""
        paths = guarded(self.name, lambda: self.filesystem.ls(self.child("").path, detail=False))
        return sorted({PurePosixPath(path).name for path in paths if "?" not in path})

    def files(self) -> list["Remote"]:
        """The files and stores that a glob or a folder stands for; otherwise this one."""
        pattern, query = self._path_and_query()
        if "*" in pattern:
            paths = guarded(self.name, lambda: self.filesystem.glob(pattern))
            found = [Remote.on(self.filesystem, path) for path in in_natural_order(paths)]
            found = [replace(file, path=file.path + query) for file in found]
        elif self._is_folder():
            found = [self.child(name) for name in in_natural_order(self.names())]
            found = [file for file in found if file.suffix in DATA_SUFFIXES]
        else:
            return [self]
        if not found:
            raise InputError(f"{self.name}: no data file is listed there")
        return found

    def version(self) -> object:
        """Something that changes with the file, and not with its token. None if nothing does."""
        stamps = version_in(self.info)
        pairs = self._path_and_query()[1].lstrip("?").split("&")
        query = [pair for pair in pairs if not CREDENTIAL.search(pair.partition("=")[0])]
        return stamps and (self.name, list(filter(None, query)), stamps)

    def _is_folder(self) -> bool:
        if self.suffix in NAMED_FILES or self.is_store:
            return False
        if self.over_http:
            return self.name.endswith("/")
        return self.info["type"] == "directory"

    def _path_and_query(self) -> tuple[str, str]:
        if not self.over_http:
            return self.path, ""
        path, mark, query = self.path.partition("?")
        return path, mark + query

    def _range(self, start: int, stop: int) -> bytes:
        def from_server() -> bytes:
            # Unlike cat_file, this does not take the whole file from a server without ranges.
            with self.filesystem.open(self.path, size=stop, cache_type="none") as stream:
                stream.seek(start)
                return stream.read(stop - start)[: stop - start]

        if self.over_http:
            return guarded(self.name, from_server)
        return guarded(self.name, lambda: self.filesystem.cat_file(self.path, start, stop))


def version_in(info: Mapping[str, Any]) -> list[str] | None:
    stamps = [str(info[key]) for key in sorted(info) if key.lower() in VERSION_KEYS]
    return [str(info.get("size")), *stamps] if stamps else None


def guarded(name: str, request: Callable[[], T]) -> T:
    """Make a request, again if it fails in passing, and report failure in our own words.

    A library's error quotes the URL, so neither its text nor the error itself is passed on.
    """
    for pause in (*RETRY_SECONDS, None):
        try:
            return request()
        except MemoryError:
            raise
        except Exception as error:
            failure, passing = _explain(name, error)
        if not passing or pause is None:
            break
        time.sleep(pause)
    raise failure


def _explain(name: str, error: BaseException) -> tuple[Exception, bool]:
    """The error to raise, and whether another try may succeed."""
    if isinstance(error, ImportError):
        return MissingPackageError(f"{name}: {error}"), False
    if isinstance(error, FileNotFoundError) and name.startswith("http") and error.__cause__:
        # fsspec calls any failure over HTTP a missing file.
        error = error.__cause__
    status = getattr(error, "status", None)
    code = f" (HTTP {status})" if status else ""
    if status == 404 or isinstance(error, FileNotFoundError):
        return Absent(f"{name}: no such file{code}"), False
    if status in (401, 403) or isinstance(error, PermissionError):
        return Denied(f"{name}: access was denied{code}; check the credentials"), False
    if isinstance(status, int):
        return InputError(f"{name}: the server answered HTTP {status}"), status >= 429
    return _explain_without_answer(name, error)


def _explain_without_answer(name: str, error: BaseException) -> tuple[Exception, bool]:
    kind = type(error).__name__
    if "range request" in str(error):
        cause = "the server does not send parts of files (range requests); download the file"
    elif str(error).startswith("Protocol not known"):
        cause = "fsspec does not know this protocol"
    elif isinstance(error, ValueError | TypeError | KeyError):
        cause = f"the URL or storage_options cannot be used ({kind})"
    else:
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if isinstance(number, int) and number > 1 else kind
        return InputError(f"{name}: the request failed ({reason})"), True
    return InputError(f"{name}: {cause}"), False


def _blocking(filesystem: Any) -> Any:
    """The same file system for use from threads, if it was made for Zarr's event loop."""
    filesystem = getattr(filesystem, "sync_fs", filesystem)
    if not getattr(filesystem, "asynchronous", False):
        return filesystem
    options = {**filesystem.storage_options, "asynchronous": False}
    if options.get("remote_options"):
        options["remote_options"] = {**options["remote_options"], "asynchronous": False}
    return type(filesystem)(*filesystem.storage_args, **options)
