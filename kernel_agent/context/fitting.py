"""Cut what the model is shown down to a number of tokens. The notebook keeps all of it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from kernel_agent.context import views
from kernel_agent.context.tokens import Size, image_size, text_size
from kernel_agent.notebook.cells import Cell

_MIN_CHARACTERS = 300
"""Characters: enough for both ends of a text and the note between them."""


def _fitted(text: str, tokens: float, cut: Callable[[int], str]) -> str:
    """Shorten a text until it fits. `cut` gives the text within a number of characters.

    A text's ends may be denser than its middle, so one cut may not be enough.
    """
    limit = len(text)
    while limit > _MIN_CHARACTERS and (size := text_size(text).tokens) > tokens:
        limit = max(_MIN_CHARACTERS, int(limit * min(0.9, max(tokens, 0) / size)))
        text = cut(limit)
    return text


def clip_text(text: str, tokens: float) -> str:
    return _fitted(text, tokens, lambda limit: views.clip(text, limit))


def clip_outputs(cell: Cell, shown: str, tokens: float) -> str:
    """`shown`, or a shorter rendering of the cell's outputs."""
    return _fitted(shown, tokens, lambda limit: views.render(cell, limit))


def shrink_views(cells: Sequence[Cell], tokens: float) -> list[Cell]:
    """Share the tokens between these cells' outputs. Returns the cells that changed."""
    shown = [cell for cell in cells if cell.outputs and views.is_fixed(cell)]
    changed = []
    for cell in shown:
        view = cell.meta.view or ""
        clipped = _clip_view(cell, view, tokens / len(shown))
        if len(clipped) < len(view):
            views.fix(cell, clipped)
            changed.append(cell)
    return changed


def _clip_view(cell: Cell, view: str, tokens: float) -> str:
    return _fitted(view, tokens, lambda limit: views.clip(view, limit, cell.id))


def drop_images(cells: Sequence[Cell], space_left: Size) -> tuple[list[Cell], int]:
    """Keep as many images as fit, those of the newest cells first.

    Returns the cells that lost some, and how many images were lost.
    """
    changed, dropped = [], 0
    for cell in reversed(cells):
        images, kept = views.cell_images(cell), []
        for image in images:
            if (size := image_size(image)).within(space_left):
                kept.append(asdict(image))
                space_left -= size
        if len(kept) < len(images):
            view = views.fixed_view(cell) or views.render(cell, 2_000)
            cell.note(images=kept)
            views.fix(cell, view)
            changed.append(cell)
            dropped += len(images) - len(kept)
    return changed, dropped
