"""Save the state of arrays and data frames, at little cost however big they are."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterable
from typing import Any

from .object_state import SavedState, Value

_ALWAYS_COPIED = 8_000_000
_SAMPLE = 2048
_OBJECTS = 10_000
"""An array of objects is looked into up to this size."""


def _plain(array: Any) -> Any:
    numpy = sys.modules["numpy"]
    return numpy.ndarray.view(array, numpy.ndarray)


def _sample(array: Any) -> bytes:
    return bytes(array.flat[:: array.size // _SAMPLE | 1].tobytes())


def _same_bytes(one: Any, other: Any) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if one.dtype.kind == "T":  # The strings are stored elsewhere.
        return bool(one.tolist() == other.tolist())
    if one.dtype.hasobject or one.itemsize not in (1, 2, 4, 8):
        return bool(one.tobytes() == other.tobytes())
    bits = f"u{one.itemsize}"  # As numbers, a NaN would differ from itself.
    return bool((one.view(bits) == other.view(bits)).all())


def _objects(array: Any) -> list[Any]:
    return list(array.flat) if array.dtype == object and array.size <= _OBJECTS else []


class Array(SavedState):
    """A copy of a small array, or of one that may be written. Otherwise a sample."""

    certain, obstacle = True, "sampled"

    def __init__(self, target: Any) -> None:
        self.target = target
        self.shape, self.sample = self.view.shape, _sample(self.view)
        self.copy: Any = None

    @property
    def view(self) -> Any:
        # Never kept: after `resize` it would point into freed memory.
        return _plain(self.target)

    def parts(self) -> Iterable[Any]:
        mask = vars(self.target) if type(self.target).__name__ == "MaskedArray" else None
        return [*_objects(self.view), mask]

    def deepen(self, room: int) -> int:
        if self.restorable or self.view.nbytes > room:
            return 0
        if type(self.target).__name__ == "memmap" or self.changed():
            return 0
        self.copy, self.restorable = self.view.copy(order="K"), True
        return self.size()

    def changed(self) -> bool:
        now = _plain(self.target)
        if self.restorable:
            return not _same_bytes(now, self.copy)
        return bool(now.shape != self.shape or _sample(now) != self.sample)

    def size(self) -> int:
        return int(self.copy.nbytes)

    def restore(self) -> None:
        if self.target.shape != self.shape:
            self.target.shape = self.shape
        self.view[...] = self.copy


def buffers(frame: Any) -> list[Any]:
    return [block.values for block in frame._mgr.blocks]


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    if int(pandas.__version__.partition(".")[0]) >= 3:
        return True
    return getattr(pandas.options.mode, "copy_on_write", False) is True


def _same_column(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if is_array(one):
        return one.__array_interface__ == other.__array_interface__ or _same_bytes(one, other)
    for inner in ("_ndarray", "_pa_array"):
        if hasattr(one, inner) and one.dtype == other.dtype:
            mine, theirs = getattr(one, inner), getattr(other, inner)
            return _same_column(mine, theirs) if is_array(mine) else bool(mine.equals(theirs))
    return bool(one.equals(other))


def _columns(frame: Any) -> list[Any]:
    if frame.ndim == 1:
        return [frame._values]
    return [frame._get_column_array(place) for place in range(frame.shape[1])]


class Frame(SavedState):
    """The saved state of a pandas frame or series.

    Under copy-on-write a shallow copy is exact and free, since a write moves the frame's data.
    Without it, the frame is copied or sampled as an array is.
    """

    certain, obstacle = True, "sampled"

    def __init__(self, target: Any) -> None:
        self.target = target
        self.restorable = self.shared = _copies_on_write()
        self.copy = self._copy(deep=False)
        self.blocks = [(block.values, block.mgr_locs) for block in target._mgr.blocks]
        self.labels = self._labels()
        self.axes = list(target._mgr.axes)
        self.sample = None if self.shared else self._sample()

    def _copy(self, deep: bool) -> Any:
        return sys.modules["pandas"].core.generic.NDFrame.copy(self.target, deep=deep)

    def _labels(self) -> list[Any]:
        frame = self.target
        name = frame.name if frame.ndim == 1 else None
        attrs = [(key, id(value)) for key, value in frame.attrs.items()]
        return [name, attrs, *(list(axis.names) for axis in frame.axes)]

    def _sample(self) -> list[bytes]:
        arrays = (getattr(values, "_ndarray", values) for values in buffers(self.target))
        return [_sample(array) for array in arrays if is_array(array)]

    def parts(self) -> Iterable[Any]:
        return [item for values, _ in self.blocks if is_array(values) for item in _objects(values)]

    def deepen(self, room: int) -> int:
        if self.restorable or nbytes(self.target) > room or self.changed():
            return 0
        self.copy, self.restorable = self._copy(deep=True), True
        return nbytes(self.target)

    def changed(self) -> bool:
        frame = self.target
        if self._labels() != self.labels:
            return True
        if not all(a is b or a.equals(b) for a, b in zip(frame._mgr.axes, self.axes)):
            return True
        blocks = frame._mgr.blocks
        in_place = len(blocks) == len(self.blocks) and all(
            block.values is values and block.mgr_locs is places
            for block, (values, places) in zip(blocks, self.blocks)
        )
        if in_place and self.shared:
            return False
        if in_place and not self.restorable:
            return self._sample() != self.sample
        return not all(map(_same_column, _columns(frame), _columns(self.copy)))

    def size(self) -> int:
        if not self.shared:
            return nbytes(self.copy)
        kept = {id(owner(values)) for values in buffers(self.target)}
        return sum(values.nbytes for values, _ in self.blocks if id(owner(values)) not in kept)

    def restore(self) -> None:
        frame = self.target
        frame._update_inplace(self.copy)
        frame.attrs = self.copy.attrs
        for axis, names in zip(frame.axes, self.labels[2:]):
            axis.names = names
        if frame.ndim == 1:
            frame.name = self.labels[0]


class Polars(SavedState):
    """The saved state of a Polars frame: a clone, which shares its data.

    Comparing reads all the data, so that waits until a write may come.
    """

    certain = restorable = True

    def __init__(self, target: Any) -> None:
        self.target, self.copy, self.compare = target, target.clone(), False

    def deepen(self, room: int) -> int:
        self.compare = True
        return 0

    def changed(self) -> bool:
        now, old = self.target, self.copy
        if now.shape != old.shape or now.schema != old.schema:
            return True
        return self.compare and not now.equals(old)

    def size(self) -> int:
        return int(self.copy.estimated_size())

    def restore(self) -> None:
        self.target._df = self.copy._df


def is_array(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ()))


def is_frame(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("pandas.core.generic"), "NDFrame", ()))


def owner(array: Any) -> Any:
    """The array whose memory this one is a view of."""
    while is_array(array) and is_array(array.base):
        array = array.base
    return array


def nbytes(value: Any) -> int:
    return sum(int(part.nbytes) for part in (buffers(value) if is_frame(value) else [value]))


def is_small(memento: SavedState) -> bool:
    return isinstance(memento, (Array, Frame)) and nbytes(memento.target) <= _ALWAYS_COPIED


def of_generator(target: Any) -> SavedState:
    """Save the state of a NumPy `Generator` or `RandomState`."""
    if hasattr(target, "bit_generator"):
        return Value(
            target,
            lambda rng: pickle.dumps(rng.bit_generator.state),
            lambda rng, state: setattr(rng.bit_generator, "state", pickle.loads(state)),
        )
    return Value(
        target,
        lambda rng: pickle.dumps(rng.get_state(legacy=False)),
        lambda rng, state: rng.set_state(pickle.loads(state)),
    )
