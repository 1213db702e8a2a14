"""Resolution of the arguments of `compare` into a scenario, and one group of candidates for each row."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, cast

from flockwise.controllers.base import Controller
from flockwise.reporting.candidates import (
    Candidate,
    Source,
    describe_scenario_mismatch,
    load_candidate,
    load_run_candidate,
)
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task

type Sources = Source | Iterable[Source] | Mapping[str, Source | Iterable[Source]]


class CandidateGroup(NamedTuple):
    """The candidates of one row. If there are several, they must be the seeds of one recipe."""

    name: str
    candidates: list[Candidate]


class ResolvedSources(NamedTuple):
    """The scenario and the candidates of a comparison."""

    scenario: Task
    groups: list[CandidateGroup]
    excluded_runs: list[str]
    """A description of each run in the store that was not selected, with the reason."""


def resolve_sources(
    sources: Sources | None, sweep: str | None, like: Source | None, scenario: Task | None
) -> ResolvedSources:
    """Load and group `sources`, or the store's runs if it is None. The parameters are those of `compare`."""
    if scenario is not None and not isinstance(scenario, Task):
        raise FlockwiseError(f"scenario={scenario!r:.60}: expected a scenario object, such as fw.Mobile()")
    if sources is None:
        return _resolve_stored_runs(sweep, like, scenario)
    if like and scenario:
        raise FlockwiseError("like= and scenario= are mutually exclusive when runs= is given")
    groups = _group_sources(sources)
    candidates = [candidate for group in groups for candidate in group.candidates]
    if sweep:
        _check_sweep_membership(candidates, sweep)
    return ResolvedSources(scenario or _find_common_scenario(candidates, like), groups, [])


def _resolve_stored_runs(sweep: str | None, like: Source | None, scenario: Task | None) -> ResolvedSources:
    from flockwise.reporting.run_selection import select_runs  # MLflow takes seconds to import

    runs, excluded_runs = select_runs(sweep, _resolve_run_id(like) if like else None, scenario)
    groups = _group_by_recipe(map(load_run_candidate, runs))
    scenario = scenario or groups[0].candidates[0].load_original_scenario()
    return ResolvedSources(scenario, groups, excluded_runs)


def _resolve_run_id(like: Source) -> str:
    candidate = load_candidate(like)
    if not candidate.run_id:
        raise FlockwiseError(f"like={candidate} is not from an MLflow run; pass a run, or use scenario=")
    return candidate.run_id


def _group_sources(sources: Sources) -> list[CandidateGroup]:
    """Group `sources` by key if it is a mapping, and otherwise by recipe."""
    if isinstance(sources, Mapping):
        groups = [CandidateGroup(str(name), _load_candidates(values)) for name, values in sources.items()]
    else:
        groups = _group_by_recipe(_load_candidates(sources))
    if not groups:
        raise FlockwiseError("runs is empty; omit it to compare all finished runs")
    for name, candidates in groups:
        if not candidates:
            raise FlockwiseError(f"runs['{name}'] is empty; expected at least one source")
    return groups


def _load_candidates(sources: Source | Iterable[Source]) -> list[Candidate]:
    # An MLflow `Run` is iterable too, but it is neither a collection nor an iterator.
    if isinstance(sources, str | Controller) or not isinstance(sources, Collection | Iterator):
        return [load_candidate(cast(Source, sources))]
    return [load_candidate(source) for source in sources]


def _group_by_recipe(candidates: Iterable[Candidate]) -> list[CandidateGroup]:
    """Group runs by their recipe tag, dropping duplicates. Every other candidate forms a separate group."""
    groups: dict[object, CandidateGroup] = {}
    for candidate in candidates:
        key = candidate.run.data.tags["recipe"] if candidate.run else candidate
        members = groups.setdefault(key, CandidateGroup(candidate.name, [])).candidates
        if all(member.run_id != candidate.run_id for member in members):
            members.append(candidate)
    return list(groups.values())


def _check_sweep_membership(candidates: list[Candidate], sweep: str) -> None:
    from flockwise.reporting.run_selection import fetch_sweep_runs  # MLflow takes seconds to import

    run_ids = {run.info.run_id for run in fetch_sweep_runs(sweep)}
    for candidate in candidates:
        if candidate.run_id not in run_ids:
            raise FlockwiseError(f"{candidate} is not in sweep={sweep}; remove it from runs=, or omit sweep=")


def _find_common_scenario(candidates: list[Candidate], like: Source | None) -> Task:
    """Return the scenario of `like` or of the first candidate, checking that all `candidates` share it."""
    reference = load_candidate(like) if like else candidates[0]
    scenario = reference.load_original_scenario()
    for candidate in candidates:
        if mismatch := describe_scenario_mismatch(candidate.load_original_scenario(), scenario):
            raise FlockwiseError(
                f"{candidate} has {mismatch} as {reference} has; "
                "remove it, or evaluate all in one scenario with fw.compare(..., scenario=...)"
            )
    return scenario
