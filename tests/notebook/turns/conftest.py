from tests.support.book import book

__all__ = ["book"]
