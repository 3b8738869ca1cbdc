"""Times contenders against each other on a GPU whose clock sags under load."""

from collections.abc import Callable, Sequence

import torch

GRAPH_SECONDS = 2e-3
#: At its power limit an H100's clock swings once a second, so a shorter measurement favours some places in the order.
MEASURED_SECONDS = 1.0
MOST_SETTLING_SECONDS = 0.2

Work = Callable[[], object]


def _capture(work: Work, runs: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(runs):
            work()
    return graph


def _seconds_each(graph: torch.cuda.CUDAGraph, settling: int = 1, measured: int = 1) -> float:
    """The mean of the measured replays, which follow the settling ones."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    for mark, replays in zip(marks, (settling, measured), strict=True):
        for _ in range(replays):
            graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return float(marks[0].elapsed_time(marks[1])) / 1e3 / measured


def _take_turn(graph: torch.cuda.CUDAGraph, measured_seconds: float) -> float:
    each = _seconds_each(graph)
    settling_seconds = min(measured_seconds, MOST_SETTLING_SECONDS)
    return _seconds_each(graph, 1 + int(settling_seconds / each), 1 + int(measured_seconds / each))


def race(contenders: Sequence[Work], measured_seconds: float = MEASURED_SECONDS) -> list[float]:
    """The seconds of each, captured in a graph. Each has the card alone, twice, in the order A B B A: in short turns
    they would share one power budget, and a wasteful one would run on what its rival saved."""
    runs = max(1, round(GRAPH_SECONDS / _seconds_each(_capture(contenders[0], 1))))
    graphs = [_capture(work, runs) for work in contenders]
    _take_turn(graphs[0], measured_seconds)  # A card that was idle runs fast at first.
    seconds = [0.0] * len(graphs)
    for index in [*range(len(graphs)), *reversed(range(len(graphs)))]:
        seconds[index] += _take_turn(graphs[index], measured_seconds) / (2 * runs)
    return seconds
