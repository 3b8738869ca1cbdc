"""Times contenders against each other on a GPU whose clock sags under load."""

from collections.abc import Callable, Sequence

import torch

GRAPH_SECONDS = 2e-3
#: A turn settles the clock for as long as it then measures.
MEASURED_SECONDS = 0.3

Work = Callable[[], object]


def _capture(work: Work, runs: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(runs):
            work()
    return graph


def _seconds_each(graph: torch.cuda.CUDAGraph, replays: int) -> float:
    """Of the second half of twice that many replays."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    for mark in marks:
        for _ in range(replays):
            graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return float(marks[0].elapsed_time(marks[1])) / 1e3 / replays


def race(contenders: Sequence[Work], measured_seconds: float = MEASURED_SECONDS) -> list[float]:
    """The seconds of each, captured in a graph. Each has the card alone, twice, in the order A B B A: in short turns
    they would share one power budget, and a wasteful one would run on what its rival saved."""
    runs = max(1, round(GRAPH_SECONDS / _seconds_each(_capture(contenders[0], 1), 1)))
    graphs = [_capture(work, runs) for work in contenders]
    seconds = [0.0] * len(graphs)
    for index in [*range(len(graphs)), *reversed(range(len(graphs)))]:
        replays = 1 + int(measured_seconds / _seconds_each(graphs[index], 1))
        seconds[index] += _seconds_each(graphs[index], replays) / (2 * runs)
    return seconds
