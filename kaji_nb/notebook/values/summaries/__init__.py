"""Values as a model hears of them: in one line, or in full."""

from kaji_nb.notebook.values.summaries.custom import summarizer

__all__ = ["summarizer"]
