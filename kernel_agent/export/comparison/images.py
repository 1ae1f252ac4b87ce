"""Compare two images: whether they are the same, and how far apart they are if not."""

import io
from typing import NamedTuple

_VISIBLE_CHANGE = 24
"""The least change in a colour channel, out of 255, that counts towards a distance."""
_SIZE_TOLERANCE = 0.05
_MAX_WIDTH = 41


class Distance(NamedTuple):
    """How much of an image differs from another. Both measures are shares of the whole."""

    area: float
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


def distance(before: bytes, now: bytes) -> Distance:
    """A line that has moved gives a small thickness, and a bar of another height a large one."""
    from PIL import Image, ImageChops, ImageFilter

    try:
        old, new = (Image.open(io.BytesIO(data)).convert("RGB") for data in (before, now))
    except (OSError, ValueError, Image.DecompressionBombError):
        return _UNRELATED
    if any(abs(a - b) > _SIZE_TOLERANCE * a for a, b in zip(old.size, new.size, strict=True)):
        return _UNRELATED
    red, green, blue = ImageChops.difference(old, new.resize(old.size)).split()
    largest = ImageChops.lighter(red, ImageChops.lighter(green, blue))
    changed = largest.point(lambda value: 255 if value >= _VISIBLE_CHANGE else 0)
    area = changed.histogram()[255] / (old.width * old.height)
    # Shrinking a large image bounds the number of passes below.
    changed.thumbnail((640, 640), Image.Resampling.NEAREST)
    for width in range(1, _MAX_WIDTH, 2):
        changed = changed.filter(ImageFilter.MinFilter(3))
        if changed.getbbox() is None:
            return Distance(area, width / changed.height)
    return Distance(area, 1.0)
