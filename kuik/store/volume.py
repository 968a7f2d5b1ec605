"""The files of distribution's filesystem driver, for what its API cannot do. Every method blocks.

distribution writes a link file by emptying it first, and a manifest in place, so a crash can leave either short.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
from pathlib import Path

from kuik.registry.manifests import algorithm_of


class StoreVolume:
    """A folder that distribution stores in."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._blobs = root / "docker/registry/v2/blobs"
        self._repositories = root / "docker/registry/v2/repositories"

    def try_to_lock(self) -> int | None:
        """Returns a file descriptor that keeps every other registry off the volume for as long as it is open."""
        descriptor = os.open(self.root / "kuik.lock", os.O_RDWR | os.O_CREAT, 0o660)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def file_of(self, digest: str) -> Path:
        algorithm, _, hexadecimal = digest.partition(":")
        return self._blobs / algorithm / hexadecimal[:2] / hexadecimal / "data"

    def size_on_disk(self) -> int:
        total = 0
        for folder, _, files in os.walk(self.root):
            for name in (".", *files):
                with contextlib.suppress(FileNotFoundError):
                    total += Path(folder, name).stat().st_blocks * 512
        return total

    def delete_tag(self, repository: str, tag: str) -> bool:
        """Deletes a tag and nothing else, which needs no free space. Returns false if it was not there."""
        folder = self._repositories / repository / "_manifests/tags" / tag
        try:
            (folder / "current/link").unlink()
        except FileNotFoundError:
            return False
        shutil.rmtree(folder)
        return True

    def discard_upload(self, repository: str, upload: str) -> None:
        shutil.rmtree(self._repositories / repository / "_uploads" / upload, ignore_errors=True)

    def discard_uploads(self) -> None:
        for repository in self.repositories():
            shutil.rmtree(self._repositories / repository / "_uploads", ignore_errors=True)

    def discard_if_corrupt(self, digest: str) -> bool:
        """Removes a blob whose bytes have another digest, and returns whether it has."""
        algorithm = algorithm_of(digest)
        with contextlib.suppress(FileNotFoundError), self.file_of(digest).open("rb") as file:
            if f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}" != digest:
                self.file_of(digest).unlink()
                return True
        return False

    def repositories(self) -> list[str]:
        found = []
        for folder, names, _ in os.walk(self._repositories):
            if any(name.startswith("_") for name in names):
                found.append(str(Path(folder).relative_to(self._repositories)))
            names[:] = [name for name in names if not name.startswith("_")]
        return found

    def repair(self, repository: str = "") -> int:
        """Finishes or undoes the writes that were cut short, in one repository or all. Returns their number."""
        names = [repository] if repository else self.repositories()
        return sum(self._repair_repository(self._repositories / name) for name in names)

    def tidy(self, name: str, collected_at: float) -> None:
        """Removes the links and folders that a collection leaves behind in a repository. Later uploads keep theirs."""
        repository = self._repositories / name
        has_manifests = any(link.exists() for _, link in _links_in(repository / "_manifests/revisions"))
        for digest, link in _links_in(repository / "_layers"):
            with contextlib.suppress(FileNotFoundError):
                if link.stat().st_mtime < collected_at and not (has_manifests and self.file_of(digest).exists()):
                    link.unlink()
                    _remove_empty(link.parent, self._repositories)
        for tag in _children(repository / "_manifests/tags"):
            for digest, link in _links_in(tag / "index"):
                if not _revision(repository, digest).exists():
                    shutil.rmtree(link.parent)
        for _, link in _links_in(repository / "_manifests/revisions"):
            _remove_empty(link.parent, self._repositories)
        for folder in ("_manifests/tags", "_uploads"):
            _remove_empty(repository / folder, self._repositories)

    def _repair_repository(self, repository: Path) -> int:
        repairs = 0
        for digest, link in _links_in(repository / "_manifests/revisions"):
            if self.discard_if_corrupt(digest):
                link.unlink(missing_ok=True)
                repairs += 1
        for digest, link in (*_links_in(repository / "_layers"), *_links_in(repository / "_manifests/revisions")):
            repairs += _complete(link, digest)
        for tag in _children(repository / "_manifests/tags"):
            repairs += _repair_tag(repository, tag)
        return repairs


def _repair_tag(repository: Path, tag: Path) -> int:
    """Points a tag whose link is empty at what it was last given: distribution notes that in its index first."""
    current = tag / "current/link"
    history = [(link.stat().st_mtime_ns, digest, link) for digest, link in _links_in(tag / "index") if link.exists()]
    repairs = sum(_complete(link, digest) for _, digest, link in sorted(history))
    if _size(current):
        return repairs
    whole = [digest for _, digest, _ in sorted(history) if _revision(repository, digest).exists()]
    if whole and current.exists():
        current.write_text(whole[-1])
    else:
        shutil.rmtree(tag)
    return repairs + 1


def _complete(link: Path, digest: str) -> bool:
    if _size(link) != 0:
        return False
    link.write_text(digest)
    return True


def _revision(repository: Path, digest: str) -> Path:
    return repository / "_manifests/revisions" / digest.replace(":", "/") / "link"


def _links_in(folder: Path) -> list[tuple[str, Path]]:
    """The digest and the link file of each folder `ALGORITHM/HEX` below a folder. The file may be missing."""
    return [
        (f"{algorithm.name}:{each.name}", each / "link")
        for algorithm in _children(folder)
        for each in _children(algorithm)
    ]


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []


def _size(file: Path) -> int | None:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return None


def _remove_empty(folder: Path, top: Path) -> None:
    """Removes a folder and its parents, for as long as they are empty."""
    with contextlib.suppress(OSError):
        while folder != top:
            folder.rmdir()
            folder = folder.parent
