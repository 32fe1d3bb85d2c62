"""What a finished job reports."""

from typing import NamedTuple

import numpy as np

from rimba.batch.job import EngineName
from rimba.batch.scorer import Scorer
from rimba.batch.tally import Tally
from rimba.runtime.drift import DriftMeter, DriftReport


class Summary(NamedTuple):
    tally: Tally
    drift: DriftReport
    engine: EngineName
    n_parts: int = 0
    n_parts_reused: int = 0
    """On a cluster: how many an earlier run had finished."""


def summarise(scorer: Scorer, tally: Tally) -> Summary:
    tally.n_guarded += sum(writer.header()[1] for writer in (scorer.writer, scorer.rejects_writer) if writer)
    return Summary(tally, DriftMeter(scorer.model.card).report(np.array(tally.drift_counts)), scorer.engine)
