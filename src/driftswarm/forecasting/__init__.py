"""Playing a stream as it grows: a forecaster, and what it stores.

A `Forecaster` holds a `Memory`. That has a `Schema`, by which rows are read; an `Engine`, which is
the compiled committee; and a `Track` for each model. A track holds the model's state, and the
`Past` of each series that it serves. A `History` is a memory with every row and its predictions,
which only a replay needs.

A row's *clock* is its time as it was written, its *time* is how many distinct clocks came before,
and its *step* also counts those that are absent from the calendar.
"""
