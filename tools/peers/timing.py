"""Times contenders against each other on a GPU whose clock sags under load."""

import statistics
from collections.abc import Callable, Sequence

import torch

ROUNDS = 31
GRAPH_SECONDS = 2e-3

Work = Callable[[], object]


def _capture(work: Work, runs: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(runs):
            work()
    return graph


def _replay(graph: torch.cuda.CUDAGraph) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    graph.replay()
    end.record()
    return start, end


def race(contenders: Sequence[Work]) -> list[float]:
    """The median seconds of each. They are captured in graphs, and take turns in alternating order."""
    start, end = _replay(_capture(contenders[0], 1))
    torch.cuda.synchronize()
    runs = max(1, round(GRAPH_SECONDS / (start.elapsed_time(end) / 1e3)))
    graphs = [_capture(work, runs) for work in contenders]
    laps: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in graphs]
    for lap in range(ROUNDS + 1):
        order = range(len(graphs))
        for index in reversed(order) if lap % 2 else order:
            laps[index].append(_replay(graphs[index]))
    torch.cuda.synchronize()
    return [statistics.median(float(a.elapsed_time(b)) for a, b in own[1:]) / 1e3 / runs for own in laps]
