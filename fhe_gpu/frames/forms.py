"""Arguments of a program that are more than an array: tables, and an estimator's rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from . import labels
from .features import Feature, Features
from .schema import Entry, Schema

Form = Schema | Features | None  # None is an array
Forms = Sequence[tuple[str, Form]]  # by the arguments' names


def flattened(forms: Forms, values: Sequence[Any]) -> list[Any]:
    """From one value for each argument to the program's arrays, plain or encrypted."""
    pairs = zip(forms, values, strict=True)
    return [x for (_, form), value in pairs for x in (form.flattened(value) if form else [value])]


def gathered(forms: Forms, arrays: Sequence[Any]) -> dict[str, Any]:
    rest = iter(arrays)
    return {
        name: form.gathered(list(itertools.islice(rest, len(form.parts)))) if form else next(rest)
        for name, form in forms
    }


def described_forms(forms: Forms) -> Any:
    return labels.described(
        [
            (
                name,
                form.entries if isinstance(form, Schema) else None,
                form if isinstance(form, Features) else None,
            )
            for name, form in forms
        ]
    )


def read_forms(described: Any, arrays: int) -> Forms:
    forms: list[tuple[str, Form]] = []
    for name, entries, features in labels.read(described):
        form: Form = Schema([Entry(*entry) for entry in entries]) if entries else None
        if features:
            own = Features(*features)
            form = own._replace(features=tuple(Feature(*feature) for feature in own.features))
            if not all(0 <= feature.column < own.columns for feature in form.features):
                raise ValueError("a feature is malformed")
        forms.append((str(name), form))
    try:
        if not forms or sum(len(form.parts) if form else 1 for _, form in forms) == arrays:
            return forms
    except AttributeError:
        pass
    raise ValueError("the tables do not fit the arguments")
