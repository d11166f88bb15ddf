"""Where a Zarr store's keys come from: a folder at a URL, kerchunk references, or a mapping."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from gpupca.errors import InputError, require
from gpupca.sources.formats.fetching import each_at_once
from gpupca.sources.formats.remote import Absent, Denied, Remote, guarded, version_in
from gpupca.sources.formats.signatures import Format, not_data

REFERENCE_OPTIONS = {"fo", "remote_protocol", "remote_options", "target_protocol", "target_options"}
"""With any of these, `storage_options` are those of fsspec's reference file system."""


class Keys:
    """Safe to call from several threads."""

    name: str
    portable = True

    def get(self, key: str, span: slice) -> bytes | None:
        """None only if there is no such key, since Zarr reads that as missing values."""
        raise NotImplementedError

    def names(self, folder: str) -> Iterable[str]:
        raise NotImplementedError

    def version(self, folder: str, chunk_keys: Iterable[str]) -> object:
        """Something that changes with the chunks of an array. None if that cannot be known."""
        raise NotImplementedError


class FolderKeys(Keys):
    def __init__(self, root: Remote) -> None:
        self.root, self.name = root, root.name.rstrip("/")

    def get(self, key: str, span: slice) -> bytes | None:
        file = self.root.child(key)
        try:
            if span == slice(None):
                return file.content()
            start, stop = span.start, span.stop
            if stop is None:
                start, stop, _ = span.indices(file.info["size"])
            return file.read(start, stop)
        except Absent:
            return None
        except Denied:
            # Zarr asks for the descriptions of both its versions, so some never exist.
            if _is_description(key) and not self._all_denied():
                return None
            raise

    def names(self, folder: str) -> Iterable[str]:
        try:
            return (self.root.child(folder) if folder else self.root).names()
        except (Absent, Denied):
            raise InputError(
                f"{self.name}: the store has no consolidated metadata, and the server does not "
                "list its variables; run zarr.consolidate_metadata on it"
            ) from None

    def version(self, folder: str, chunk_keys: Iterable[str]) -> object:
        array = self.root.child(folder)
        if array.over_http:
            stamps = list(each_at_once(self._chunk_version, chunk_keys))
        else:
            listed = guarded(self.name, lambda: array.filesystem.find(array.path, detail=True))
            stamps = [version_in(listed[path]) for path in sorted(listed)]
        return None if None in stamps else (array.name, stamps)

    def _chunk_version(self, key: str) -> object:
        try:
            return self.root.child(key).version()
        except Absent:
            return "absent"

    def _all_denied(self) -> bool:
        return not any(self.root.child(key).exists() for key in ("zarr.json", ".zgroup"))


class MappingKeys(Keys):
    portable = False

    def __init__(self, mapping: Mapping[str, Any]) -> None:
        self.mapping, self.name = mapping, "the Zarr store"

    def get(self, key: str, span: slice) -> bytes | None:
        value = self.mapping.get(key)
        if value is None:
            return None
        return (value.to_bytes() if hasattr(value, "to_bytes") else bytes(value))[span]

    def names(self, folder: str) -> Iterable[str]:
        prefix = f"{folder}/".lstrip("/")
        inside = (key.removeprefix(prefix) for key in self.mapping if key.startswith(prefix))
        return sorted({key.partition("/")[0] for key in inside})

    def version(self, folder: str, chunk_keys: Iterable[str]) -> object:
        return [hashlib.sha256(self.get(key, slice(None)) or b"").digest() for key in chunk_keys]


class ReferenceKeys(Keys):
    """Each key holds its bytes, or points at a stretch of another file."""

    def __init__(self, name: str, filesystem: Any, root: str = "") -> None:
        self.name, self.filesystem = name, filesystem
        self.prefix = f"{root.strip('/')}/".lstrip("/")

    @classmethod
    def of_json(cls, name: str, text: bytes, options: Mapping[str, Any]) -> "ReferenceKeys":
        try:
            references = json.loads(text)
        except ValueError:
            references = {}
        if not are_references(references):
            raise not_data(name, Format.JSON)
        return cls.of(name, references, options)

    @classmethod
    def of(cls, name: str, references: Any, options: Mapping[str, Any]) -> "ReferenceKeys":
        """From a dict of references, or the path of their Parquet folder."""
        fsspec = require("fsspec", f"{name}: kerchunk references", "'gpupca[remote]'")
        if isinstance(references, Mapping) and references.get("gen"):
            raise InputError(f"{name}: references that templates generate (gen) are not evaluated")
        if not REFERENCE_OPTIONS & options.keys():
            options = {"remote_options": dict(options), "target_options": dict(options)}
        settings = {**options, "fo": references, "skip_instance_cache": True}
        filesystem = guarded(name, lambda: fsspec.filesystem("reference", **settings))
        return cls(name, Remote.on(filesystem, "").filesystem)

    def get(self, key: str, span: slice) -> bytes | None:
        reference = self._reference(key)
        if reference is None:
            return None
        if isinstance(reference, str | bytes):
            return self.filesystem.cat_file(self.prefix + key)[span]
        url, *stretch = reference
        if not stretch:
            return self._target(url).content()[span]
        offset, size = map(int, stretch)
        start, stop, _ = span.indices(size)
        return self._target(url).read(offset + start, offset + stop)

    def names(self, folder: str) -> Iterable[str]:
        paths = self.filesystem.ls((self.prefix + folder).rstrip("/"), detail=False)
        return sorted({path.rpartition("/")[2] for path in paths})

    def version(self, folder: str, chunk_keys: Iterable[str]) -> object:
        references = [self._reference(key) for key in chunk_keys]
        pointers = [own for own in references if isinstance(own, list | tuple)]
        urls = list(dict.fromkeys(url for url, *_ in pointers))
        stamps = list(each_at_once(lambda url: self._target(url).version(), urls))
        numbers = {url: number for number, url in enumerate(urls)}
        places = [
            (numbers[own[0]], *own[1:]) if isinstance(own, list | tuple) else own
            for own in references
        ]
        return None if None in stamps else (stamps, places)

    def _reference(self, key: str) -> Any:
        def look_up() -> Any:
            try:
                return self.filesystem.references[self.prefix + key]
            except KeyError:
                return None

        return guarded(self.name, look_up)

    def _target(self, url: str | None) -> Remote:
        url = url or self.filesystem.target
        protocol = url.partition("://")[0] if "://" in url else None
        if protocol in self.filesystem.fss:
            return Remote.on(self.filesystem.fss[protocol], url)
        return Remote.of_url(url, self.filesystem.storage_options.get("remote_options") or {})


def are_references(mapping: Any) -> bool:
    """Kerchunk's descriptions are text, where those of a store in memory are bytes."""
    if not isinstance(mapping, dict):
        return False
    return "refs" in mapping or isinstance(mapping.get(".zgroup"), str | dict)


def keys_at(root: Remote) -> Keys:
    if "reference" in root.filesystem.protocol:
        return ReferenceKeys("the kerchunk references", root.filesystem, root.path)
    return FolderKeys(root)


def _is_description(key: str) -> bool:
    return key.rpartition("/")[2].startswith((".z", "zarr.json"))
