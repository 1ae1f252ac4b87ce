"""How far apart two figures are: details may move a little, and shapes may not."""

import io

from PIL import Image, ImageDraw

from kernel_agent.export.comparison.images import distance


def chart(bar=100, whisker=20, line=250):
    image, file = Image.new("RGB", (400, 300), "white"), io.BytesIO()
    draw = ImageDraw.Draw(image)
    draw.rectangle((40, bar, 120, 280), fill="blue")
    draw.line((80, bar - whisker, 80, bar + whisker), fill="black", width=2)
    draw.line((150, 20, 390, line), fill="red", width=2)
    image.save(file, "png")
    return file.getvalue()


def test_a_longer_error_bar_is_near_and_another_bar_or_line_is_not():
    whisker, bar, line = (distance(chart(), c) for c in (chart(99, 26), chart(130), chart(line=90)))

    assert whisker.area < 0.001 and whisker.thickness < 0.02
    assert bar.thickness > 0.08
    assert line.area > 0.005 and line.thickness < 0.05


def test_what_is_no_image_is_far_from_any():
    assert distance(chart(), b"no image") == (1.0, 1.0)
