"""Standard worlds and tuned rivals, against which to judge a learner of your own.

`studies` gives each world as a `Study`. `run` plays them all, with your learners beside the rivals,
and gives one `Scorecard`.

Examples:
    >>> import driftswarm as ds
    >>> "covariate_shift" in ds.suite.studies()
    True
"""

from driftswarm.suite.playing import run
from driftswarm.suite.scorecard import Scorecard
from driftswarm.suite.worlds import studies

__all__ = ["Scorecard", "run", "studies"]
