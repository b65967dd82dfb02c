"""Where a compiled step's time goes, from JAX's profiler. A fused step has no timers of its own."""

import re
import tempfile
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import jax

WORK = "quantise", "dequantise", "compute"
WAITS = "exchange", "reduce"
Span = tuple[float, float, str]


def phase_seconds(step: Callable[[], object], hlo: str, repeats: int) -> dict[str, float]:
    """The mean seconds of `step` in each phase. `hlo` is the text of what it runs.

    An `exchange` of rows or an all-reduce (`reduce`) is charged only while no device computes,
    which is its exposed time. `compute` is the rest, the host's part included.
    """
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            start = time.perf_counter()
            for _ in range(repeats):
                step()
            elapsed = time.perf_counter() - start
        (file,) = Path(folder).rglob("*.xplane.pb")
        shares = share_out(list(_spans(file, _phases_of_instructions(hlo))))
    seconds = {phase: shares[phase] / 1e9 / repeats for phase in WAITS + WORK}
    return seconds | {"compute": elapsed / repeats - sum(seconds.values()) + seconds["compute"]}


def share_out(spans: list[Span]) -> Counter[str]:
    """Divide each moment among the phases at work in it, or else among those that wait."""
    changes = [(start, 1, phase) for start, _, phase in spans]
    changes += [(end, -1, phase) for _, end, phase in spans]
    totals: Counter[str] = Counter()
    running: Counter[str] = Counter()
    before = 0.0
    for moment, change, phase in sorted(changes):
        charged = WORK if any(running[name] for name in WORK) else WAITS
        if count := sum(running[name] for name in charged):
            totals.update({name: (moment - before) * running[name] / count for name in charged})
        running[phase] += change
        before = moment
    return totals


def _phases_of_instructions(hlo: str) -> dict[str, str]:
    marks = {
        "exchange": " (all-to-all|collective-permute)",
        "reduce": " all-reduce",
        "quantise": "/quantise/",
        "dequantise": "/dequantise/",
    }
    return {
        name: next((phase for phase, mark in marks.items() if re.search(mark, rest)), "compute")
        for name, rest in re.findall(r"%([\w.-]+) = (.*)", hlo)
    }


def _spans(file: Path, phases: Mapping[str, str]) -> Iterator[Span]:
    planes = jax.profiler.ProfileData.from_file(str(file)).planes
    events = [event for plane in planes for line in plane.lines for event in line.events]
    # On a CPU an instruction may hand its work to other threads, and "end: NAME" then closes it.
    ends: defaultdict[str, deque[float]] = defaultdict(deque)
    events.sort(key=lambda event: event.start_ns)
    for event in events:
        if event.name.startswith("end: "):
            ends[event.name.removeprefix("end: ")].append(event.start_ns)
    for event in events:
        if (name := str(dict(event.stats).get("hlo_op"))) in phases:
            yield event.start_ns, ends[name].popleft() if ends[name] else event.end_ns, phases[name]
