"""Requests of one event-loop turn share a run of the model."""

import asyncio
import json

import numpy as np
import pytest

from rimba.service.batching import Batcher
from rimba.service.monitoring.monitor import Monitor
from rimba.service.protocols.messages import Question
from rimba.service.protocols.v1 import PREDICT
from rimba.service.served import Served
from rimba.service.settings import Limits

X = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture
def together(shop_models, monkeypatch):
    """Submits matrices in one turn, and gives their outcomes and the number of rows in each run."""
    served, monitor, runs = Served(shop_models / "plain/1/model.onnx", Limits()), Monitor(), []
    served.rows_per_turn, score = 16, served.model.score
    monkeypatch.setattr(served.model, "score", lambda matrix: runs.append(len(matrix)) or score(matrix))

    async def submit(matrices):
        batcher, outcomes = Batcher(monitor, lambda: None), asyncio.Queue()
        for matrix in matrices:
            batcher.submit(PREDICT, served, Question(matrix, []), outcomes.put_nowait)
        return [await outcomes.get() for _ in matrices]

    yield lambda *matrices: (asyncio.run(submit(matrices)), runs, score(X).probabilities.tolist())
    monitor.close()


def probabilities(response):
    return json.loads(response.json[0])["probabilities"]


def test_waiting_requests_are_scored_in_runs_of_bounded_size(together):
    outcomes, runs, expected = together(*np.split(X, 20))
    assert runs == [16, 16, 8]
    assert [row for response in outcomes for row in probabilities(response)] == expected


def test_a_request_that_the_engine_refuses_fails_alone(together):
    (first, bad, last), _, expected = together(X[:2], np.zeros((1, 4)), X[2:3])
    assert isinstance(bad, Exception)
    assert probabilities(first) + probabilities(last) == expected[:3]
