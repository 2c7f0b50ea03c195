"""A generated stream, for trying `replay` with no data at hand."""

import numpy as np
import pandas as pd

CHANGE_POINTS = (900, 1500, 2600, 3100, 4200)


def example_stream() -> pd.DataFrame:
    """5,000 rows of y = x·β + noise on four features, with β jumping at `CHANGE_POINTS`."""
    rng, rows = np.random.default_rng(0), np.arange(1, 5001)
    truths = rng.normal(0, 0.5, (len(CHANGE_POINTS) + 1, 4)).cumsum(0)
    x = rng.normal(size=(len(rows), 4))
    y = (x * truths[np.searchsorted(CHANGE_POINTS, rows, "right")]).sum(1)
    return pd.DataFrame(x, columns=["a", "b", "c", "d"]).assign(y=y + rng.normal(0, 0.3, len(rows)))
