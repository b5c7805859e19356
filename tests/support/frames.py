"""A frame with every kind of column, and comparisons of pandas' objects."""

import numpy as np
import pandas as pd

INTERVALS = {
    "age": (0, 120),
    "income": (0, 3e5),
    "weight": (30, 200),
    "visits": (0, 5),
    "joined": ("2015-01-01", "2025-01-01"),
    "plan": ["basic", "plus"],
}


def patients(rows=61, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 90, rows)
    frame = pd.DataFrame(
        {
            "age": age,
            "income": (age * 700 + rng.uniform(0, 1e5, rows)).round(-2),
            "weight": rng.uniform(50, 120, rows).round(1),
            "visits": pd.array(rng.integers(0, 4, rows), "Int64"),
            "smoker": rng.random(rows) < 0.3,
            "joined": pd.Timestamp("2016-01-01")
            + pd.to_timedelta(rng.integers(0, 3000, rows), "D"),
            "city": pd.Categorical.from_codes(
                rng.integers(-1, 3, rows), ["Oslo", "Lima", "Pune", "Graz"]
            ),
            "plan": rng.choice(["basic", "plus"], rows),
        }
    )
    for name in ("income", "weight", "visits", "joined"):
        frame.loc[rng.random(rows) < 0.15, name] = None
    return frame


def require_same(found, expected, rtol=1e-5, atol=1e-5, seconds=600):
    """With the same labels and types. Times may differ by so many seconds."""
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_index_equal(found.columns, expected.columns, exact=False)
        for name in expected:
            require_same(found[name], expected[name], rtol, atol, seconds)
    elif isinstance(expected, pd.Series) and expected.dtype.kind in "mM":
        assert found.dtype == expected.dtype
        pd.testing.assert_series_equal(found.isna(), expected.isna(), check_index_type=False)
        assert not ((found - expected).abs() > pd.Timedelta(seconds=seconds)).any()
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(
            found, expected, rtol=rtol, atol=atol, check_index_type=False
        )
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(found, expected, rtol, atol, strict=True)
    else:
        assert np.ndim(found) == 0
        require_same(pd.Series([found]), pd.Series([expected]), rtol, atol, seconds)
