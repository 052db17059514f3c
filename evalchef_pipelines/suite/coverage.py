"""Measures a project's suite against its recent traffic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.model.inputs import question_of
from evalchef_pipelines.sources import read_cases
from evalchef_pipelines.store import Store
from evalchef_pipelines.suite.blind_spots import describe, ranked
from evalchef_pipelines.suite.embeddings import space_of
from evalchef_pipelines.suite.geometry import CoverageSurvey, clusters_for, survey
from evalchef_pipelines.suite.result import RECORD, WHOLE_SUITE, Coverage, stored_coverage
from evalchef_pipelines.suite.window import recent_traffic, window_digest

MOST_CASES = 50_000


@dataclass(frozen=True)
class RecentTraffic:
    """Traffic to measure coverage on. Its radii and clusters do not depend on the cases, so surveys compare."""

    store: Store
    run: str
    rows: pl.DataFrame
    questions: list[str]
    clusters: int

    @classmethod
    def of(cls, store: Store, run: str, cases: int) -> "RecentTraffic":
        if cases > MOST_CASES:
            raise InputError(
                f"Coverage takes {MOST_CASES:,} cases at most, and has {cases:,}. Narrow [suite] with where."
            )
        rows = recent_traffic(store)
        clusters = store.project.config.coverage.clusters or clusters_for(len(rows), cases)
        return cls(store, run, rows, [question_of(text) for text in rows["input"]], clusters)

    def survey(self, inputs: Sequence[str]) -> CoverageSurvey:
        return survey(
            self.questions,
            [question_of(text) for text in inputs],
            space_of(self.store, self.store.project.config.coverage.space, run=self.run),
            weights=self.rows["weight"].to_numpy(),
            clusters=self.clusters,
        )


def coverage_of(store: Store, inputs: Sequence[str], *, run: str) -> Coverage:
    """It stores nothing."""
    traffic = RecentTraffic.of(store, run, len(inputs))
    days = traffic.rows["day"].sort()
    found = describe(traffic.survey(inputs), traffic.questions)
    return replace(found, space=store.project.config.coverage.space, days=(days[0], days[-1]), measured_at=store.now())


def measure_coverage(
    store: Store, *, run: str, inputs: Sequence[str] | None = None, name: str = WHOLE_SUITE
) -> Coverage:
    """The coverage of the suite as it stands, or of `inputs`. It is measured again only if something has changed."""
    if inputs is None:
        inputs = read_cases(store.project)["input"].to_list()
    basis = digest([sorted(inputs), window_digest(store)])
    if (last := stored_coverage(store, name)) and last.basis == basis:
        return last
    found = replace(coverage_of(store, inputs, run=run), basis=basis)
    store.records.put(RECORD, name, found)
    figures = {"coverage": round(found.coverage.estimate, 4), "control": round(found.control.estimate, 4)}
    store.history.add("coverage", name, **figures, cases=found.cases, blind_spots=len(found.blind_spots))
    return found


def in_cluster(store: Store, number: int, inputs: Sequence[str], *, run: str) -> NDArray[np.bool_]:
    """Which of `inputs` are cases of the cluster that `suite coverage` lists under this number."""
    suite = read_cases(store.project)["input"].to_list()
    traffic = RecentTraffic.of(store, run, len(suite))
    whole = traffic.survey(suite)
    order = ranked(whole)
    if not 1 <= number <= len(order):
        raise InputError(f"There is no cluster {number}. `evalchef suite coverage --all` lists 1 to {len(order)}.")
    members = {text for text, cluster in zip(suite, whole.case_cluster, strict=True) if cluster == order[number - 1]}
    return np.array([text in members for text in inputs])
