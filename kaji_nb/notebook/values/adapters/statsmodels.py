"""The results of a fit in statsmodels."""

import warnings
from collections.abc import Iterator
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.adapters.tables import column_name
from kaji_nb.notebook.values.kinds import Adapter, attempt

MAX_TERMS = 60

_FIGURES = ("rsquared", "rsquared_adj", "aic", "bic", "llf")


class Results(Adapter):
    kind = "other"

    def schema(self, value: Any, room: int, columns: int) -> str:
        """Without its terms, since that of a category names a value."""
        results = _bare(value)
        rows = f", {int(results.nobs):,} observations" if hasattr(results, "nobs") else ""
        return f"statsmodels {type(results.model).__name__} results{rows}, {results.params.size:,} parameters"

    def remark(self, value: Any, secrets: Secrets) -> str:
        formula = getattr(_bare(value).model, "formula", None)
        return f"; {secrets.mask(formula)}" if type(formula) is str else ""

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        results = _bare(value)
        yield self.schema(value, room, 0) + self.remark(value, secrets)
        yield f"Outcome: {secrets.mask(str(results.model.endog_names))}"
        figures = {name: _read(results, name) for name in _FIGURES}
        yield ", ".join(f"{name} {figure:.6g}" for name, figure in figures.items() if figure is not None)
        if results.params.ndim == 1:
            columns = {name: _read(results, name) for name in ("params", "bse", "pvalues")}
            columns = {name: column for name, column in columns.items() if column is not None}
            yield " | ".join(["term", *columns])
            for term, *row in list(zip(results.model.data.param_names, *columns.values(), strict=False))[
                :MAX_TERMS
            ]:
                yield " | ".join([secrets.mask(column_name(term)), *(f"{figure:.4g}" for figure in row)])
            if results.params.size > MAX_TERMS:
                yield f"{results.params.size - MAX_TERMS:,} more terms"


def _bare(value: Any) -> Any:
    return vars(value).get("_results", value)


def _read(results: Any, name: str) -> Any:
    """Not every model has every figure."""
    with warnings.catch_warnings(action="ignore"):
        return attempt(getattr, results, name, default=None)


CLASSES = dict.fromkeys(("statsmodels.ResultsWrapper", "statsmodels.Results"), Results())
