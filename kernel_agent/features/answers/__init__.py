"""Answers that a cell gives with `rt.answer`, and the sources of every answer's figures."""
