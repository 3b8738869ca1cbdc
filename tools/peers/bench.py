"""Races Heddle's kernels against the peers that only Python reaches. It needs a GPU, PyTorch and the heddle package."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

import ampere
import attention_cases
import cases
import decode_cases
import gemm_cases
import model_cases
import quantized_cases
import sample_cases
import torch
from cases import Case
from chart import Result, draw
from timing import MEASURED_SECONDS, race

#: Below this, errors are those of f32 itself, and their ratio means nothing.
NEGLIGIBLE_ERROR = 5e-7
SAME_FUNCTION = 0.1
GROUPS = {
    name: group
    for module in (gemm_cases, quantized_cases, attention_cases, decode_cases, cases, model_cases, sample_cases)
    for name, group in module.GROUPS.items()
}


def measure(case: Case, measured_seconds: float) -> list[Result]:
    """Checks every contender, then times them."""
    contenders = [case.ours, *case.peers.values()]
    checked = [*contenders, case.ceiling.result] if case.ceiling and case.ceiling.result else contenders
    errors = [float((case.sample(run()).double() - case.exact).norm() / case.exact.norm()) for run in checked]
    if not errors[0] <= max(2 * min(errors[1:]), NEGLIGIBLE_ERROR):
        sys.exit(
            f"{case.group}, {case.name}: our error is {errors[0]:.2e}, over twice the peer's {min(errors[1:]):.2e}"
        )
    if not max(errors[1:]) < SAME_FUNCTION:
        sys.exit(f"{case.group}, {case.name}: a peer's error is {max(errors[1:]):.2e}, so it computes something else")
    names, works = list(case.peers), [case.work] * len(contenders)
    if case.ceiling:
        names.append(case.ceiling.name)
        works.append(case.ceiling.gigabytes)
        contenders.append(case.ceiling.run)
    rates = [work / seconds for work, seconds in zip(works, race(contenders, measured_seconds), strict=True)]
    return [
        Result(case.group, case.name, name, case.unit, rates[0], rate, errors[0], error)
        for name, rate, error in zip(names, rates[1:], [*errors[1:], min(errors[1:])], strict=False)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(GROUPS), help="the groups to run")
    parser.add_argument("--ampere", action="store_true", help="race the sm_80 forms of gemm and attention")
    parser.add_argument("--seconds", type=float, default=MEASURED_SECONDS, help="that each turn measures")
    parser.add_argument("--json", type=Path, help="write the results here")
    parser.add_argument("--chart", type=Path, help="draw them here, as an SVG")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    groups = ampere.GROUPS if options.ampere else GROUPS
    if missing := set(options.only or ()) - set(groups):
        parser.error(f"--ampere has no group {', '.join(sorted(missing))}")
    if options.ampere:
        ampere.use_ampere_instructions()

    device = torch.cuda.get_device_name()
    print(f"{device}\n\n| work | case | Heddle | peer | its rate | ratio | error | its error |\n" + "|---" * 8 + "|")
    results = []
    for group in options.only or groups:
        for case in groups[group]():
            for r in measure(case, options.seconds):
                results.append(r)
                print(
                    f"| {r.group} | {r.case} | {r.rate:.4g} {r.unit} | {r.peer} | {r.peer_rate:.4g} | {r.ratio:.3f}"
                    f" | {r.error:.1e} | {r.peer_error:.1e} |",
                    flush=True,
                )
    if options.json:
        options.json.write_text(json.dumps({"device": device, "results": [asdict(r) for r in results]}, indent=1))
    if options.chart:
        options.chart.write_text(draw(results, device))


if __name__ == "__main__":
    main()
