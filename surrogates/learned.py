"""The forecaster that costs no tokens: a forest over the archive's sources, and a Gaussian process for each new one."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from threadpoolctl import threadpool_limits

from kernelgrove.forecast import EDGES
from kernelgrove.kernel import Value
from surrogates import features
from surrogates.features import Measured, Source

Array = NDArray[np.float64]
NEAR = 0.05
"""Differences in time up to about this share count in full. Larger ones, far from the best, are compressed."""
MIN_FOR_PRIOR = 40
MIN_TIMED = 3
REFIT_GROWTH = 1.6

warnings.filterwarnings("ignore", category=ConvergenceWarning)  # A length at its bound is an axis that does not matter.
# The matrices are small, and the other cores may be timing a kernel.
threadpool_limits(1)


def _slowness(time_ms: Any, best_ms: float) -> Array:
    return np.asarray(np.arcsinh(np.log(np.asarray(time_ms, dtype=float) / best_ms) / NEAR), dtype=float)


class Prior:
    """What other sources say of a variant: how slow it is beside its own source's best, and whether it fails."""

    def __init__(self, history: Sequence[Measured]) -> None:
        rows, targets = [], []
        for measured in history:
            if len(times := [time_ms for _, time_ms in measured.variants if time_ms]) >= MIN_TIMED:
                for values, time_ms in measured.variants:
                    rows.append(features.portable(measured.source, values))
                    targets.append((float(_slowness(time_ms or max(times), min(times))), time_ms is None))
        self._forest = None
        if len(rows) >= MIN_FOR_PRIOR:
            self._forest = ExtraTreesRegressor(30, min_samples_leaf=3, max_features=0.5, random_state=0).fit(
                rows, targets
            )

    def __bool__(self) -> bool:
        return self._forest is not None

    def predict(self, source: Source, variants: Sequence[Mapping[str, Value]]) -> Array:
        if self._forest is None:
            return np.tile([0, 0.05], (len(variants), 1))
        return np.asarray(self._forest.predict([features.portable(source, values) for values in variants]), dtype=float)


class Learned:
    """For the variants of one source. Speeds are relative to the fastest so far."""

    def __init__(self, source: Source, prior: Prior) -> None:
        self._source, self._prior = source, prior
        self._described: dict[str, Array] = {}
        self._told: list[Mapping[str, Value]] = []
        self._times: list[float] = []
        self.best_ms = math.inf
        self._kernel: Any = None
        self._tuned_at = 0
        self._fitted: tuple[GaussianProcessRegressor, float, float] | None = None

    @property
    def sure(self) -> bool:
        """Whether it knows enough to rank."""
        return sum(map(math.isfinite, self._times)) >= (1 if self._prior else MIN_TIMED)

    def tell(self, values: Mapping[str, Value], time_ms: float | None) -> None:
        self._told.append(values)
        self._times.append(time_ms or math.nan)
        self.best_ms, self._fitted = min(self.best_ms, time_ms or math.inf), None

    def chances(self, variants: Sequence[Mapping[str, Value]]) -> Array:
        """A row of bins for each. Only once a variant has been timed."""
        new, told, failed = self._describe(variants), self._describe(self._told), np.isnan(self._times)
        process, trust, offset = self._fitted = self._fitted or self._fit(told[~failed], np.array(self._times)[~failed])
        residual, spread = process.predict(new[:, 2:], return_std=True)
        middle = offset + trust * new[:, 0] + residual
        slower = ndtr((middle[:, None] - _slowness(1 / np.array(EDGES), 1)) / spread[:, None])
        # Failures cluster, as where a tile no longer fits. So each is weighed by how near it is.
        near = np.exp(-4 * ((new[:, None, 2:] - told[None, :, 2:]) ** 2).sum(2))
        failure = ((near @ failed + 0.5 * new[:, 1]) / (near.sum(1) + 0.5))[:, None]
        return np.hstack([failure, (1 - failure) * np.diff(slower, prepend=0, append=1)])

    def _describe(self, variants: Sequence[Mapping[str, Value]]) -> Array:
        """The prior's two numbers, then the variant's place among its siblings."""
        keys = [repr(sorted(values.items())) for values in variants]
        if new := {key: values for key, values in zip(keys, variants, strict=True) if key not in self._described}:
            for (key, values), said in zip(
                new.items(), self._prior.predict(self._source, list(new.values())), strict=True
            ):
                self._described[key] = np.array([*said, *features.local(self._source.tune, values)])
        return np.array([self._described[key] for key in keys])

    def _fit(self, rows: Array, times: Array) -> tuple[GaussianProcessRegressor, float, float]:
        slowness, said = _slowness(times, self.best_ms), rows[:, 0] - rows[:, 0].mean()
        # The prior is believed until this source's own times contradict it.
        trust = float(np.clip((said @ slowness + 1) / (said @ said + 1), 0, 1.5))
        offset = float(np.mean(slowness - trust * rows[:, 0]))
        tune = len(times) >= max(2 * MIN_TIMED + rows.shape[1] - 2, REFIT_GROWTH * self._tuned_at)
        if self._kernel is None:
            lengths = np.ones(rows.shape[1] - 2)
            self._kernel = ConstantKernel(1, (0.05, 10)) * Matern(lengths, (0.3, 10), nu=2.5) + WhiteKernel(
                0.03, (0.01, 1)
            )
        process = GaussianProcessRegressor(self._kernel, optimizer="fmin_l_bfgs_b" if tune else None)
        process.fit(rows[:, 2:], slowness - offset - trust * rows[:, 0])
        self._kernel, self._tuned_at = process.kernel_, len(times) if tune else self._tuned_at
        return process, trust, offset
