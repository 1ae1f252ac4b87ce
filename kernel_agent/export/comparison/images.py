"""Compare two images: whether they are the same, and how far apart they are if not."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_VISIBLE_CHANGE = 56
"""The least change in a colour channel, out of 255, that counts. A confidence band is paler."""
_SIZE_TOLERANCE = 0.05
_MAX_WIDTH = 41
_SHIFTS = (1, 2)
"""Steps that add up to how many pixels a detail may move, as when an axis gets a little longer."""


class Distance(NamedTuple):
    """How much of an image differs from another. Both measures are shares of the whole."""

    area: float
    """The pixels that have no like pixel near the same place in the other image."""
    thickness: float
    """The side of the largest square that differs, over the image's height."""


_UNRELATED = Distance(1.0, 1.0)


def same_pixels(before: bytes, now: bytes) -> bool:
    from PIL import Image, ImageSequence

    def frames(data: bytes) -> list[tuple[tuple[int, int], bytes]]:
        with Image.open(io.BytesIO(data)) as image:
            deep = image.mode[0] in "IF"  # RGBA would clip these.
            return [
                (frame.size, (frame if deep else frame.convert("RGBA")).tobytes())
                for frame in ImageSequence.Iterator(image)
            ]

    try:
        return before == now or frames(before) == frames(now)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


@lru_cache(maxsize=64)
def distance(before: bytes, now: bytes) -> Distance:
    """A line that has moved gives a small thickness, and a bar of another height a large one."""
    from PIL import Image, ImageChops, ImageFilter

    try:
        old, new = (Image.open(io.BytesIO(data)).convert("RGB") for data in (before, now))
    except (OSError, ValueError, Image.DecompressionBombError):
        return _UNRELATED
    if any(abs(a - b) > _SIZE_TOLERANCE * a for a, b in zip(old.size, new.size, strict=True)):
        return _UNRELATED
    new = new.resize(old.size)
    moved = _visible(ImageChops.lighter(_beyond(old, new), _beyond(new, old)))
    area = moved.histogram()[255] / (old.width * old.height)
    changed = _visible(ImageChops.difference(old, new))
    # Shrinking a large image bounds the number of passes below.
    changed.thumbnail((640, 640), Image.Resampling.NEAREST)
    for width in range(1, _MAX_WIDTH, 2):
        changed = changed.filter(ImageFilter.MinFilter(3))
        if changed.getbbox() is None:
            return Distance(area, width / changed.height)
    return Distance(area, 1.0)


def _visible(difference: "Picture") -> "Picture":
    """White where any channel differs visibly, and black elsewhere."""
    from PIL import ImageChops

    red, green, blue = difference.split()
    largest = ImageChops.lighter(red, ImageChops.lighter(green, blue))
    return largest.point(lambda value: 255 if value >= _VISIBLE_CHANGE else 0)


def _beyond(image: "Picture", other: "Picture") -> "Picture":
    """How far each pixel lies outside the range of colours that the other image has near it."""
    from PIL import ImageChops

    def spread(combine: "Callable[[Picture, Picture], Picture]") -> "Picture":
        found = other
        for step in _SHIFTS:
            for x, y in ((step, 0), (-step, 0), (0, step), (0, -step)):
                found = combine(found, ImageChops.offset(found, x, y))
        return found

    above = ImageChops.subtract(image, spread(ImageChops.lighter))
    return ImageChops.lighter(above, ImageChops.subtract(spread(ImageChops.darker), image))
