"""From whatever the user hands over to Sources."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import xarray as xr

from gpupca.errors import GpupcaError, InputError
from gpupca.sources.describe import SampleDim, describe
from gpupca.sources.external import holds_only_areas, with_external_areas
from gpupca.sources.formats import folders
from gpupca.sources.formats.catalogs import Access, catalog_of, is_store
from gpupca.sources.formats.fetching import each_at_once
from gpupca.sources.formats.remote import Remote, is_url, public_name
from gpupca.sources.joining import series
from gpupca.sources.joining.members import Ensemble, with_members_as_samples
from gpupca.sources.reader import Catalog, Stored, require_room_for_labels
from gpupca.sources.source import Source
from gpupca.sources.variables import choose_variable, fields_in, find_variable


def open_sources(
    source: Any,
    variable: str | Sequence[str] | None,
    sample_dim: SampleDim,
    lat: Any,
    concat: str | None,
    access: Access,
) -> list[Source]:
    """One Source for each variable."""
    names: list[str | None] = [*variable] if isinstance(variable, list | tuple) else [variable]  # type: ignore[list-item]
    if not names or len(set(names)) < len(names):
        raise InputError(f"the variables must be distinct names, not {variable!r}")
    sample_dims = [sample_dim] if isinstance(sample_dim, str) else list(sample_dim or ())
    access = replace(access, variables=list(filter(None, names)), sample_dims=sample_dims)
    opener = Opener(names, sample_dim, lat, access)
    if concat is None:
        return opener.with_areas(opener.sources(source))
    if not isinstance(concat, str) or not concat:
        raise InputError(f"concat names the members' dimension, as in 'member', not {concat!r}")
    opener.sample_dim = [dim for dim in sample_dims if dim != concat] or None
    sources = opener.with_areas(opener.ensemble(source, concat))
    return list(map(with_members_as_samples, sources)) if sample_dims == [concat] else sources


def expand(inputs: Sequence[Any], access: Access, members: bool = False) -> list[Any]:
    """Each file and store that the inputs stand for. With `members`, folders may hold folders."""
    items: list[Any] = []
    for item in inputs:
        if _is_remote(item):
            items += Remote.of_url(item, access.storage_options).files()
        elif isinstance(item, str | os.PathLike):
            for path in folders.members_of(_local(item)) if members else [_local(item)]:
                items += folders.files_of(path)
        else:
            items.append(item)
    return items


def expand_paths(inputs: Sequence[str | os.PathLike[str]], members: bool = False) -> list[str]:
    """Those on this machine, without a request to any other."""
    return expand([item for item in inputs if not _is_remote(item)], Access(), members)


def files_and_fields(
    inputs: Sequence[Any], access: Access, members: bool
) -> tuple[int, list[Stored]]:
    """How many files there are, and the fields in the first that holds more than cell areas."""
    files = expand(inputs, access, members)
    for file in files:
        with catalog_of(file, access) as catalog:
            fields = fields_in(catalog)
            if not holds_only_areas(catalog):
                break
    return len(files), fields


@dataclass
class Opener:
    """One call of `open_field`, which learns from each input that it opens."""

    names: list[str | None]
    """None until the first file has shown which variable is meant."""
    sample_dim: SampleDim
    lat: Any
    access: Access
    area_files: list[Any] = field(default_factory=list)
    """The inputs that hold only the cell areas of the others."""

    def sources(self, source: Any, alone: bool = True) -> list[Source]:
        """Empty for a member (which is not `alone`) that turns out to be an area file."""
        items = list(source) if isinstance(source, list | tuple) else [source]
        if not items:
            raise InputError("the list of inputs is empty")
        if all(map(_is_stored, items)):
            return self._joined(expand(items, self.access), alone)
        if any(isinstance(item, str | os.PathLike) for item in items):
            raise InputError("paths and arrays cannot be mixed in one list, except as members")
        if any(isinstance(item, xr.Dataset) for item in items) and items[1:]:
            raise InputError(
                "a list of Datasets is read only as members, with concat='member'; join them in "
                "time with xarray.concat, or list DataArrays to analyse them together"
            )
        several = all(isinstance(item, xr.DataArray) for item in items)
        sources = []
        for item in items if several else [source]:
            with catalog_of(item, self.access) as catalog:
                sources += [self._describe(catalog, name) for name in self.names]
        return sources

    def ensemble(self, source: Any, dim: str) -> list[Source]:
        ensembles: list[Ensemble] = []
        inputs = self._members(source)
        for member in _visited_ahead(inputs):
            sources = self.sources(member, alone=len(inputs) == 1)
            ensembles = ensembles or [Ensemble(dim) for _ in sources]
            if sources and len(sources) != len(ensembles):
                raise InputError("each member must have the same variables")
            for ensemble, own in zip(ensembles, sources, strict=False):
                ensemble.add(own, _member_name(member))
        if not ensembles:
            raise InputError("the inputs hold only cell areas")
        return [ensemble.source() for ensemble in ensembles]

    def with_areas(self, sources: list[Source]) -> list[Source]:
        for item in self.area_files:
            with catalog_of(item, self.access) as catalog:
                sources = [with_external_areas(source, catalog) for source in sources]
        paths = _paths(self.area_files)
        return [replace(s, paths=s.paths + paths) for s in sources] if paths else sources

    def _members(self, source: Any) -> list[Any]:
        if isinstance(source, list | tuple) and source:
            return list(source)
        if _is_remote(source):
            return expand([source], self.access)
        if isinstance(source, str | os.PathLike):
            return folders.members_of(_local(source))
        return [source]

    def _joined(self, items: list[Any], alone: bool) -> list[Source]:
        access = replace(self.access, files=[item for item in items if isinstance(item, str)])
        may_be_areas = len(items) > 1 or not alone
        found: list[list[Source]] = [[] for _ in self.names]
        used = []
        for item, visited in zip(items, _visited_ahead(items), strict=True):
            with catalog_of(visited, access) as catalog:
                if may_be_areas and not self._present(catalog) and holds_only_areas(catalog):
                    self.area_files.append(item)
                    continue
                used.append(item)
                self._add(catalog, found)
        if not used and not alone:
            return []
        for name, sources in zip(self.names, found, strict=True):
            if not sources:
                with catalog_of((used or items)[0], access) as catalog:
                    choose_variable(catalog, name)
                raise InputError("the inputs hold only cell areas")
        times = sum(len(source.clock) for source in found[0])
        require_room_for_labels(times, f"joining the times of {len(used)} files")
        return [replace(series.join(sources), paths=_paths(used)) for sources in found]

    def _add(self, catalog: Catalog, found: list[list[Source]]) -> None:
        # Each of several variables may have files of its own, but no file goes unused.
        for i in self._present(catalog) or [0]:
            self.names[i] = self.names[i] or choose_variable(catalog, None).name
            source = self._describe(catalog, self.names[i])
            found[i].append(series.without_grid(source, found[i][0]) if found[i] else source)

    def _present(self, catalog: Catalog) -> list[int]:
        return [i for i, name in enumerate(self.names) if name and find_variable(catalog, name)]

    def _describe(self, catalog: Catalog, name: str | None) -> Source:
        return describe(catalog, choose_variable(catalog, name), self.sample_dim, self.lat)


def _is_stored(item: Any) -> bool:
    return isinstance(item, str | os.PathLike | Remote) or is_store(item)


def _is_remote(item: Any) -> bool:
    return is_url(item) and not item.startswith("file://")


def _local(path: str | os.PathLike[str]) -> str:
    return os.fspath(path).removeprefix("file://")


def _paths(items: Sequence[Any]) -> tuple[str, ...]:
    return tuple(str(Path(item).absolute()) for item in items if isinstance(item, str))


def _member_name(member: Any) -> str:
    """Empty for an array."""
    first = member[0] if isinstance(member, list | tuple) else member
    if is_url(first):
        return public_name(first)
    return str(first) if isinstance(first, str | os.PathLike | Remote) else ""


def _visited_ahead(items: list[Any]) -> Iterator[Any]:
    """The same items. The first bytes of the next few files at URLs are fetched together."""
    if sum(isinstance(item, Remote) for item in items) < 2:
        return iter(items)
    return each_at_once(_visited, items)


def _visited(item: Any) -> Any:
    if not isinstance(item, Remote):
        return item
    remote = item.unvisited()
    # Any failure comes again, and is reported, when the file's turn has come.
    with suppress(GpupcaError):
        _ = remote.is_store or remote.head
    return remote
