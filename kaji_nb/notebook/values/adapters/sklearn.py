"""scikit-learn's estimators and pipelines, read from what they store."""

import inspect
from collections.abc import Iterator
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.adapters.tables import column_name
from kaji_nb.notebook.values.kinds import SCALARS, Adapter, adapter_of, stored
from kaji_nb.notebook.values.summaries import named_preview
from kaji_nb.notebook.values.text import listed

MAX_STEPS = 30

# Once it is fitted, the first of these holds the fitted twins of the parts that it was given.
_PARTS = ("transformers_", "transformers", "steps", "transformer_list", "estimators")


class Estimator(Adapter):
    kind = "object"

    def schema(self, value: Any, room: int, columns: int) -> str:
        facts = [f"scikit-learn {type(value).__name__}", "fitted" if _is_fitted(value) else "not fitted"]
        if type(features := _learnt_of_input(value, "n_features_in_")) is int:
            facts.append(f"{features:,} features")
        if parts := _parts(value):
            steps = (f"{name} ({_name(part)})" for name, part, *_ in parts)
            facts.append(f"steps: {listed(steps, len(parts), room - 80)}")
        return ", ".join(facts)

    def remark(self, value: Any, secrets: Secrets) -> str:
        return f"; {settings}" if (settings := _settings(value, secrets)) else ""

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        yield secrets.mask(self.schema(value, room // 4, 0)) + self.remark(value, secrets)
        if (names := _learnt_of_input(value, "feature_names_in_")) is not None:
            yield secrets.mask(f"Features: {listed(map(column_name, names), len(names), room // 4)}")
        yield from _details(value, secrets, "")


def _details(estimator: Any, secrets: Secrets, indent: str) -> Iterator[str]:
    parts = _parts(estimator)
    for name, item in {} if parts and "transformers_" in stored(estimator) else _learnt(estimator).items():
        if name not in ("n_features_in_", "feature_names_in_", "cv_results_", "estimators_"):
            yield f"{indent}.{name} = {named_preview(name, item, 160, secrets, 2)}"
    for name, part, *columns in parts[:MAX_STEPS] if len(indent) < 8 else ():
        is_estimator = isinstance(adapter_of(part), Estimator)
        facts = [_name(part), _settings(part, secrets) if is_estimator else ""]
        facts += [f"on {named_preview('', each, 200, secrets)}" for each in columns]
        yield f"{indent}- {name}: {', '.join(filter(None, facts))}"
        yield from _details(part, secrets, indent + "  ") if is_estimator else ()


def _name(part: Any) -> str:
    return part if part in ("drop", "passthrough") else type(part).__name__


def _parts(estimator: Any) -> list[Any]:
    """Each is a name and an estimator, and perhaps its columns."""
    own = stored(estimator)
    if lists := [own[name] for name in _PARTS if type(own.get(name)) is list]:
        return [part for part in lists[0] if type(part) is tuple]
    return [(name, own[name]) for name in ("best_estimator_", "estimator") if own.get(name) is not None][:1]


def _learnt(estimator: Any) -> dict[str, Any]:
    return {name: item for name, item in stored(estimator).items() if name[-1:] == "_" and name[0] != "_"}


def _is_fitted(estimator: Any) -> bool:
    """A pipeline learns nothing itself, and some of its steps may have nothing to learn."""
    steps = [part for _, part, *_ in _parts(estimator)] if "steps" in stored(estimator) else []
    steps = [step for step in steps if isinstance(adapter_of(step), Estimator)]
    return _is_fitted(steps[-1]) if steps else bool(_learnt(estimator))


def _learnt_of_input(estimator: Any, name: str) -> Any:
    own = stored(estimator)
    if name in own or not (parts := _parts(estimator)):
        return own.get(name)
    return _learnt_of_input(parts[0][1], name) if "steps" in own or "best_estimator_" in own else None


def _settings(estimator: Any, secrets: Secrets) -> str:
    """Those that differ from their defaults."""
    own, shown = stored(estimator), []
    for name, parameter in inspect.signature(type(estimator).__init__).parameters.items():
        if (
            name in own
            and name not in (*_PARTS, "estimator")
            and (item := own[name]) is not parameter.default
        ):
            is_default = type(item) in SCALARS and type(item) is type(parameter.default)
            if not (is_default and item == parameter.default):
                shown.append(f"{name}={named_preview(name, item, 100, secrets, 2)}")
    return listed(shown, len(shown), 400)


CLASSES = {"sklearn.BaseEstimator": Estimator()}
