"""Decide which stored models are acceptable, and which of those is `best`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from math import inf

from mfpl.reporting.record import Metrics
from mfpl.reporting.verdict import FAR

FAMILIES = ("test", "unseen")
CONTENDERS = ("mf", "matched", "matched_local")
ROUND_OFF = 1e-11
NO_SKILL = 0.7  # a chaotic forecast with a larger relative error says nothing about its scheme


@dataclass(frozen=True)
class Selection:
    """Ranks models by the `error/<family>/<model>` and `seconds/<model>` entries of `metrics`."""

    metrics: Metrics
    tolerance: float | None
    chaotic: bool

    def find_family_worse_than_lf(self, model: str, factor: float = 1.0) -> str | None:
        """Return the first family on which the model blows up or has `factor` times LF's error."""
        for family in FAMILIES:
            error = self.metrics.get(f"error/{family}/{model}", 0.0)
            lf_error = self.metrics.get(f"error/{family}/lf", 0.0)
            comparable = not (self.chaotic and lf_error > NO_SKILL)
            if error == inf or (comparable and error > factor * lf_error + ROUND_OFF):
                return family
        return None

    def choose_best(self, models: Collection[str], is_stable: Callable[[str], bool]) -> str | None:
        """Return the fastest accurate and stable contender among `models`.

        Without one, return the most accurate stable model of classical, HF and LF, or None.
        """
        accurate = [model for model in models if self._is_accurate(model)]
        contenders = [model for model in CONTENDERS if model in accurate]
        ranked = sorted(contenders, key=lambda model: self._compute_rank(model, contenders))
        others = [model for model in ("classical", "hf", "lf") if model in accurate]
        ranked += sorted(others, key=lambda model: self._get_errors(model))
        return next(filter(is_stable, ranked), None)

    def _is_accurate(self, model: str) -> bool:
        """Return whether `model` meets the tolerance, or is no worse than LF on any family."""
        if self.tolerance and max(self._get_errors(model)) <= self.tolerance:
            return True
        return self.find_family_worse_than_lf(model) is None

    def _compute_rank(self, model: str, contenders: list[str]) -> tuple[float, ...]:
        """Return a sort key: shortfalls in accuracy first, then the measured time."""
        test, unseen = self._get_errors(model)
        seconds = self.metrics[f"seconds/{model}"]
        if self.tolerance:
            return test > self.tolerance, max(test, unseen, self.tolerance), seconds
        # Whole refinements may make another model more accurate than it had to be on the test set.
        allowed = min(
            FAR * other_unseen * max(test / (other_test or 1), 1)
            for other_test, other_unseen in map(self._get_errors, contenders)
        )
        return unseen > max(allowed, ROUND_OFF), seconds

    def _get_errors(self, model: str) -> tuple[float, float]:
        """Return the errors on the test set and on the second family, if there is one."""
        test: float = self.metrics[f"error/test/{model}"]
        return test, self.metrics.get(f"error/unseen/{model}", test)
