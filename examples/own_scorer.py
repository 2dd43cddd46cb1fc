"""A team's own scorer as a job type, on top of Ackline's checked join.

ackline init --import examples.own_scorer
ackline worker --import examples.own_scorer
ackline submit own_score --params '{"key": "runs/7.csv", "truth": "truth.csv"}' --wait
"""

import json
from typing import Any

from ackline import Job, Rejected, checked_join, job_type


class Smape:
    """Symmetric mean absolute percentage error. Your SDK's scorer takes its place."""

    def __init__(self) -> None:
        self.rows = 0
        self._total = 0.0

    def add(self, truth: float, prediction: float) -> None:
        self.rows += 1
        if truth != prediction:
            self._total += 2 * abs(prediction - truth) / (abs(truth) + abs(prediction))

    def result(self) -> float | None:
        return 100 * self._total / self.rows if self.rows else None


@job_type("own_score", memory_mib=480, timeout_s=6 * 3600)
def own_score(job: Job) -> dict[str, Any]:
    if not all(isinstance(job.params.get(name), str) for name in ("key", "truth")):
        raise Rejected("own_score needs the parameters key and truth, each an object's key.")
    predictions, truth = job.download(job.params["key"]), job.download(job.params["truth"])
    public, private = Smape(), Smape()
    job.progress(0.0, "checking the files")
    with checked_join(predictions, truth, workdir=job.workdir, numbers=True) as pairs:
        total = len(pairs)
        for done, pair in enumerate(pairs, start=1):
            (private if pair.private else public).add(pair.truth, pair.prediction)
            if done % 1000 == 0 or done == total:
                job.progress(done / total, f"scored {done:,} of {total:,} rows")
    if private.rows:
        (job.workdir / "private.json").write_text(json.dumps(_summary(private)))
        job.save(job.workdir / "private.json", private=True)
    return _summary(public)


def _summary(scorer: Smape) -> dict[str, Any]:
    undefined = {} if scorer.rows else {"smape": "the truth has no public rows"}
    return {"format": 1, "rows": scorer.rows, "scores": {"smape": scorer.result()}, "undefined": undefined}
