"""What `tksg bench` measured, as tables and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from tksg.errors import needs_extra
from tksg_bench.speed.measure import Results, Row


def _aligned(lines: Sequence[Sequence[object]]) -> str:
    """Two columns of names, then numbers."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(f"{cell!s:{'<' if at < 2 else '>'}{widths[at]}}" for at, cell in enumerate(line)) for line in lines
    )


def tables(results: Results) -> str:
    rows, names = results.rows, ["back end", "precision", "batch"]
    parts = ["\n".join(f"{name:20} {fact}" for name, fact in (results.machine | {"films": results.films}).items())]
    if rows:
        times: list[list[object]] = [[*names, "calls", *(f"{p} ms" for p in rows[0].latency_ms)]]
        times[0] += ["studies/s", "start s", "peak MiB"]
        stages: list[list[object]] = [[*names, *rows[0].stages_ms]]
        for row in rows:
            named = [row.backend, row.precision, row.batch_size]
            figures = [f"{value:.1f}" for value in (*row.latency_ms.values(), row.studies_a_second)]
            times.append([*named, row.calls, *figures, f"{row.start_up_s:.2f}", row.peak_mib])
            stages.append([*named, *(f"{value:.1f}" for value in row.stages_ms.values())])
        parts += [_aligned(times), f"Milliseconds a study, by stage:\n{_aligned(stages)}"]
        parts.append("\n".join(dict.fromkeys(f"{row.backend}: {row.device}" for row in rows)))
        if (fewest := min(row.reported for row in rows)) < rows[0].studies:
            parts.append(f"Only {fewest} of {rows[0].studies} studies were reported. The others took less time.")
    parts += [f"{name}: not measured. {why}" for name, why in results.not_measured.items()]
    return "\n\n".join(parts)


def require_plotting() -> None:
    with needs_extra("bench"):
        import matplotlib  # noqa: F401


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    rows: Sequence[Row] = results.rows[::-1]
    labels = [f"{row.backend}, {row.precision}, batch {row.batch_size}" for row in rows]
    figure = Figure((13, 2.2 + 0.45 * len(rows)), layout="constrained")
    stages, latency, rate = figure.subplots(1, 3, sharey=True, width_ratios=(3, 2, 2))
    ends = [0.0] * len(rows)
    for stage in rows[0].stages_ms:
        widths = [row.stages_ms[stage] for row in rows]
        stages.barh(labels, widths, left=ends, label=stage)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    for name, marker in zip(rows[0].latency_ms, "o|x", strict=True):
        latency.plot([row.latency_ms[name] for row in rows], labels, f"k{marker}", fillstyle="none", label=name)
    rate.bar_label(rate.barh(labels, [row.studies_a_second for row in rows], color="grey"), fmt="%.1f", padding=3)
    stages.set_xlabel("ms a study, by stage")
    latency.set(xlabel="ms for a whole batch, from files to records", xlim=(0, None))
    rate.set_xlabel("studies a second")
    rate.margins(x=0.15)
    figure.legend(loc="outside lower center", ncols=10, frameon=False)
    machine = results.machine
    facts = [machine["processor"], machine.get("GPU 0") or machine["GPU"], f"tksg {machine['tksg']}", results.films]
    figure.suptitle("; ".join(facts), parse_math=False)
    figure.savefig(path, dpi=120)
