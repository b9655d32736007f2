"""Compare the learned scheme with its baselines, and describe the outcome."""

import math
from typing import Literal

from mfpl.reporting import published
from mfpl.reporting.record import Run
from mfpl.reporting.tables import format_cell

Outcome = Literal["wins", "ties", "loses", "mixed", "no baseline"]
TIE = 1.05  # errors within this factor count as equal
SPEED_TIE = 1.15  # and so do times
FAR = 2.0  # times the matched scheme's error on the second family, beyond which they do not match


def get_error(run: Run, model: str, dataset: str = "test") -> float | None:
    """Return the error of `model` on `dataset`: infinite after a blow-up, None if not measured."""
    key = f"error/{dataset}/{model}"
    return math.inf if run.metrics.get(key, 0) is None else run.metrics.get(key)


def _get_error_pair(run: Run, model: str, dataset: str = "test") -> tuple[float, float]:
    """Return the errors of MF and of `model` on `dataset`, or (0, 0) if either is missing."""
    mf_error = get_error(run, "mf", dataset)
    other_error = get_error(run, model, dataset)
    return (0.0, 0.0) if mf_error is None or other_error is None else (mf_error, other_error)


def compare_at_equal_cost(run: Run, model: str = "classical") -> Outcome:
    """Return how MF's error compares with that of `model`, on the test and unseen sets."""
    if get_error(run, model) is None:
        return "no baseline"
    mf_error, other_error = _get_error_pair(run, model)
    unseen = _get_error_pair(run, model, "unseen")
    if mf_error * TIE < other_error:
        return "mixed" if unseen[0] > unseen[1] * TIE else "wins"
    return "loses" if mf_error > other_error * TIE or mf_error == math.inf else "ties"


def compare_at_equal_error(run: Run) -> Outcome:
    """Return how MF's speed compares with that of the fastest equally accurate baseline."""
    baseline = run.metrics.get("speedup/rival", "matched")
    speedup = run.metrics.get("speedup/matched")
    mf_error, other_error = _get_error_pair(run, baseline, "unseen")
    if speedup is None or get_error(run, baseline) == math.inf:
        return "no baseline"
    if speedup > SPEED_TIE and (
        run.metrics.get("tolerance") is None or run.metrics["best"] == "mf"
    ):
        own, matched = _get_error_pair(
            run, baseline
        )  # integer refinements can make `matched` more accurate than required
        return "mixed" if mf_error > FAR * other_error * max(own / (matched or 1), 1) else "wins"
    return "ties" if 1 / SPEED_TIE <= speedup <= SPEED_TIE else "loses"


def build_verdict(run: Run) -> list[str]:
    """Return the sentences that summarize the accuracy, speed and stability of `run`."""
    metrics = run.metrics
    lines = [*_describe_tolerance(run), *_describe_gain_over_lf(run), *_recommend_scheme(run)]
    if run.record.split_in_time:
        lines.append("One trajectory was split in time, which is weaker evidence than new ones.")
    if "horizon/mf" in metrics:
        held = (format_cell(metrics[f"horizon/{model}"]) for model in ("mf", "lf"))
        lines.append("Its forecasts hold for a time of {}, and LF's for {}.".format(*held))
    choices = run.record.choices
    if not metrics.get("obeys_equation", True):
        lines.append(
            "The data need not obey equation.rhs, so no classical scheme is compared with MF."
        )
    elif metrics["error/metric"] != "traces" or choices["mf"] != choices["matched"]:
        lines += [_describe_speed(run)] if "best" in metrics else []
        lines.append(_describe_accuracy(run))
    if (reference := metrics.get("error/reference", 0)) >= (get_error(run, "mf") or math.inf):
        lines.append(
            f"The reference solution's own error is about {format_cell(reference)}, so no"
            " smaller error is reported."
        )
    certified = "MF is certified stable. " if metrics["stability/certified"] else ""
    return [*lines, certified + metrics["stability/statement"]]


def _recommend_scheme(run: Run) -> list[str]:
    """Return the sentence that says which scheme to use, and why it is not MF."""
    metrics = run.metrics
    best = metrics.get("best")
    if best is None or metrics.get("tolerance") is not None:
        return []
    if best == "mf":
        return ["Use MF, which is stored as `best`."]
    reason = "it passed checks that MF failed"
    if metrics.get(f"seconds/{best}", math.inf) < metrics["seconds/mf"] and "matched" in best:
        reason = "it is as accurate as MF, and faster"
    elif _get_error_pair(run, best, "unseen")[0] > TIE * _get_error_pair(run, best, "unseen")[1]:
        reason = "it is more accurate than MF on the second family of states"
    return [
        f"Use the classical scheme that is stored as `best` ({run.record.choices[best]}): {reason}."
    ]


def _describe_tolerance(run: Run) -> list[str]:
    if (tolerance := run.metrics.get("tolerance")) is None:
        return []
    best, error = run.metrics["best"], get_error(run, "best") or 0.0
    who = "the learned one" if best == "mf" else run.record.choices[best]
    if error <= tolerance:
        return [
            f"The fastest scheme that meets the tolerance {tolerance:g} is {who}: its test"
            f" error is {format_cell(error)}."
        ]
    return [
        f"NO scheme met the tolerance {tolerance:g}. The closest is {who}, with"
        f" {format_cell(error)}."
    ]


def _describe_gain_over_lf(run: Run) -> list[str]:
    mf, lf = _get_error_pair(run, "lf")
    unseen = _get_error_pair(run, "lf", "unseen")
    if not run.metrics["corrected"]:
        choices = run.record.choices
        plain = "LF itself" if choices.get("mf") in (None, choices.get("lf")) else choices["mf"]
        reason = run.metrics.get("rejection", "No correction passed validation")
        return [f"{reason}, so MF is {plain}. Its test error is {format_cell(mf)}."]
    if mf * TIE >= lf:
        return [
            "The learned scheme (MF) does NOT beat the cheap one (LF) on held-out data:"
            f" {format_cell(mf)} against {format_cell(lf)}."
        ]
    line = (
        f"The learned correction lowers the test error {_format_ratio(lf, mf)}, from"
        f" {format_cell(lf)} for the"
        f" cheap scheme (LF) to {format_cell(mf)} for the corrected one (MF)."
    )
    equation = run.metrics["equation"] if run.record.paper_setup else ""
    paper_lf, paper_mf = (
        published.get_published_value(published.ERRORS, equation, name, run.metrics["m"])
        for name in ("lf", "mf")
    )
    if paper_lf and paper_mf:
        line += (
            f" The paper reports {_format_ratio(paper_lf, paper_mf)}, from {paper_lf:g}"
            f" to {paper_mf:g}."
        )
    worse = unseen[0] > TIE * unseen[1]
    return [
        f"{line} But on the second family it is {_format_ratio(*unseen)} WORSE than LF."
        if worse
        else line
    ]


def _describe_speed(run: Run) -> str:
    metrics, outcome = run.metrics, compare_at_equal_error(run)
    if outcome == "no baseline":
        return "The search found no classical scheme that is as accurate as MF."
    goal = "is as accurate"
    if tolerance := metrics.get("tolerance"):
        if (get_error(run, "best") or 0.0) > tolerance:
            return "A larger tolerance can be met."
        goal = "meets the tolerance"
    baseline, speedup = metrics.get("speedup/rival", "matched"), metrics["speedup/matched"]
    who = f"the fastest classical scheme that {goal} ({run.record.choices[baseline]})"
    if outcome == "ties":
        return f"MF is about as fast as {who}."
    if outcome == "loses":
        return f"MF loses to {who}" + (
            f", which is {_format_ratio(1, speedup)} as fast." if speedup < 1 else "."
        )
    line = f"MF is {_format_ratio(speedup, 1)} as fast as {who}"
    if outcome == "mixed":
        return (
            f"{line}; but on the second family its error is"
            f" {_format_ratio(*_get_error_pair(run, baseline, 'unseen'))} as large."
        )
    payback = float(f"{metrics['speedup/payback']:.2g}")
    return f"{line}, and repays its training after {payback:,.0f} simulations."


def _describe_accuracy(run: Run) -> str:
    outcome = compare_at_equal_cost(run)
    mf_error, other_error = _get_error_pair(run, "classical")
    if outcome == "no baseline":
        return "The search found no stable classical scheme with as few FLOPs."
    who = f"the best classical scheme with no more FLOPs ({run.record.choices['classical']})"
    if outcome == "ties":
        return f"MF ties with {who}."
    if outcome == "loses":
        return f"MF loses to {who}, whose error is {_format_ratio(mf_error, other_error)} smaller."
    if outcome == "wins":
        return f"MF beats {who}, whose error is {_format_ratio(other_error, mf_error)} larger."
    unseen = _format_ratio(*_get_error_pair(run, "classical", "unseen"))
    return (
        f"Against {who} there is no winner: MF's error is"
        f" {_format_ratio(other_error, mf_error)} smaller on the"
        f" test set, and {unseen} larger on the second family."
    )


def _format_ratio(large: float, small: float) -> str:
    ratio = large / small if small else math.inf
    if not ratio < 1e9:
        return "far more than a billion times"
    return f"{float(f'{ratio:.2g}'):,.{1 if ratio < 9.95 else 0}f} times"
