"""Copies of files by their content. A file that has grown shares the copy of its start."""

import hashlib
import io
import os
import shutil
import sqlite3
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from kernel_agent.features.undo.versions import Version, open_content
from kernel_agent.runtime.stamps import Stamp

MAX_INLINE_BYTES = 256_000
"""A smaller copy goes into the database, which is much quicker than a file of its own."""
_PIECE_BYTES = 1 << 20
_END_BYTES = 4096


def _read(source: IO[bytes], size: int) -> Iterator[bytes]:
    """The next `size` bytes, or as many as there are."""
    while size > 0 and (piece := source.read(min(size, _PIECE_BYTES))):
        size -= len(piece)
        yield piece


class Contents:
    """The tables `copies` and `tails` of a store, and the files beside its database."""

    def __init__(self, folder: Path, db: sqlite3.Connection) -> None:
        self.folder, self._db = folder, db
        self._hashes: dict[str, tuple[Any, bytes]] = {}
        """For each large copy made here, the hash's state and the last bytes. A tail needs both."""

    def size(self) -> int:
        return int(self._db.execute("SELECT total(size) FROM copies").fetchone()[0])

    def can_extend(self, start: Version, found: Stamp) -> bool:
        """Whether a file that has grown from `start` can be copied without reading all of it."""
        has_grown = start.stamp.inode == found.inode and start.stamp.size < found.size
        return has_grown and start.digest in self._hashes and self._is_stored(start.digest)

    def _is_stored(self, digest: str | None) -> bool:
        query = "SELECT 1 FROM copies WHERE digest = ?"
        return self._db.execute(query, (digest,)).fetchone() is not None

    def add_file(
        self, source: IO[bytes], found: Stamp, start: Version | None, *, is_sure: bool
    ) -> str:
        """Store a file, or only its rest if it begins with `start`. Returns its digest.

        `is_sure` says that the file was only appended to, so its start need not be read.
        """
        if start is not None and self._skip(source, found, start, is_sure):
            return self.add(source, found.size - start.stamp.size, start.digest)
        source.seek(0)
        return self.add(source, found.size)

    def _skip(self, source: IO[bytes], found: Stamp, start: Version, is_sure: bool) -> bool:
        """Move past the content of `start`, if the file begins with it."""
        size = start.stamp.size
        if not MAX_INLINE_BYTES < size <= found.size or not self._is_stored(start.digest):
            return False
        if is_sure and start.digest in self._hashes:
            # A file that is open for appending can still be truncated and written anew.
            end = self._hashes[start.digest][1]
            source.seek(size - len(end))
            return source.read(len(end)) == end
        state, end = hashlib.sha256(), b""
        for piece in _read(source, size):
            state.update(piece)
            end = _ending(end, piece)
        if state.hexdigest() == start.digest:
            self._hashes[state.hexdigest()] = state, end
        return state.hexdigest() == start.digest

    def add(self, source: IO[bytes], size: int, start: str | None = None) -> str:
        """Store the next `size` bytes, as what follows the copy `start`. Returns the digest."""
        state, end = (hashlib.sha256(), b"") if start is None else self._hashes[start]
        state, data = state.copy(), None
        if size <= MAX_INLINE_BYTES:
            data = b"".join(_read(source, size))
            state.update(data)
            end = _ending(end, data)
        else:
            self._db.commit()  # Other sessions need not wait for this.
            with self._partial_file() as partial:
                with partial.open("wb") as target:
                    for piece in _read(source, size):
                        state.update(piece)
                        end = _ending(end, piece)
                        target.write(piece)
                # The same content may be stored already, whole or as another tail.
                if not self.has(state.hexdigest()):
                    self._db.execute("DELETE FROM copies WHERE digest = ?", (state.hexdigest(),))
                    self._db.execute("DELETE FROM tails WHERE digest = ?", (state.hexdigest(),))
                    partial.replace(self.folder / state.hexdigest())
                elif not self._is_stored(state.hexdigest()):
                    partial.replace(self.folder / state.hexdigest())
        digest: str = state.hexdigest()
        added = self._db.execute(
            "INSERT INTO copies VALUES (?, ?, NULL, ?) ON CONFLICT (digest) DO NOTHING",
            (digest, size, data),
        )
        if start is not None and added.rowcount:
            self._db.execute("REPLACE INTO tails VALUES (?, ?)", (digest, start))
        if start is not None or data is None:
            self._hashes[digest] = state, end
        return digest

    @contextmanager
    def _partial_file(self) -> Iterator[Path]:
        descriptor, name = tempfile.mkstemp(dir=self.folder, suffix=".part")
        os.close(descriptor)
        try:
            yield Path(name)
        finally:
            Path(name).unlink(missing_ok=True)

    def keep(self, path: Path, version: Version, *, may_move: bool) -> str:
        """Make sure that a file's content outlasts the file, whatever its size. Returns its digest.

        With `may_move`, the store may take a second name for the file instead of a copy. The
        caller must then remove or replace the file, or call `release`.
        """
        if version.digest is not None and self.has(version.digest):
            return version.digest
        with open_content(str(path), version.stamp) as source:
            digest: str = hashlib.file_digest(source, "sha256").hexdigest()  # type: ignore[call-overload]
            if self.has(digest):
                return digest
            source.seek(0)
            kept = self.folder / "kept" / digest
            kept.parent.mkdir(mode=0o700, exist_ok=True)
            kept.unlink(missing_ok=True)
            if may_move and stat.S_ISREG(version.stamp.mode) and path.stat().st_nlink == 1:
                with suppress(OSError):  # The store may be on another file system.
                    os.link(path, kept)
                    return digest
            with self._partial_file() as partial:
                with partial.open("wb") as target:
                    shutil.copyfileobj(source, target)
                partial.replace(kept)
        return digest

    def release(self, path: Path, version: Version) -> None:
        """Drop the second name that `keep` took for a file that stays after all."""
        kept = self.folder / "kept" / (version.digest or "none")
        with suppress(OSError):
            if kept.samefile(path):
                with self._partial_file() as partial:  # A removed file may have had this content.
                    try:
                        shutil.copyfile(kept, partial)
                    except OSError:
                        kept.unlink()
                        raise
                    partial.replace(kept)

    def _parts(self, digest: str) -> list[bytes | Path]:
        """The data and the files that make up a copy, in order."""
        if (kept := self.folder / "kept" / digest).exists():
            return [kept]
        parts: list[bytes | Path] = []
        query = "SELECT data, start FROM copies LEFT JOIN tails USING (digest) WHERE digest = ?"
        while row := self._db.execute(query, (digest,)).fetchone():
            parts.append(self.folder / digest if row[0] is None else row[0])
            digest = row[1]
        return parts[::-1]

    def pieces(self, digest: str | None) -> Iterator[bytes]:
        """A copy's content. At the end, raises OSError if it is missing or damaged."""
        state = hashlib.sha256()
        for part in self._parts(digest) if digest else ():
            with part.open("rb") if isinstance(part, Path) else io.BytesIO(part) as source:
                while piece := source.read(_PIECE_BYTES):
                    state.update(piece)
                    yield piece
        if state.hexdigest() != digest:
            raise OSError("its copy is missing or damaged")

    def write(self, path: Path, version: Version) -> None:
        """Make a file with a version's content.

        It gets the current time, so that build tools and editors see that it has changed.
        """
        pieces = self.pieces(version.digest)
        if stat.S_ISLNK(version.stamp.mode):
            path.symlink_to(os.fsdecode(b"".join(pieces)))
        else:
            path.touch(mode=0o600, exist_ok=False)
            with path.open("wb") as target:
                target.writelines(pieces)

    def has(self, digest: str | None) -> bool:
        """Whether there is a whole copy with this digest."""
        try:
            for _ in self.pieces(digest):
                pass
        except OSError:
            return False
        return True

    def read(self, digest: str | None) -> bytes | None:
        try:
            return b"".join(self.pieces(digest))
        except OSError:
            return None

    def delete(self, digest: str) -> None:
        self._db.execute("DELETE FROM copies WHERE digest = ?", (digest,))
        self._db.execute("DELETE FROM tails WHERE digest = ?", (digest,))
        (self.folder / digest).unlink(missing_ok=True)


def _ending(end: bytes, piece: bytes) -> bytes:
    return (end + piece[-_END_BYTES:])[-_END_BYTES:]
