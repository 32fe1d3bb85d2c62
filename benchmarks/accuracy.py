"""Held-out loss at everyone's defaults, on the tables of `--data` and on small, noisy and imbalanced ones."""

import warnings
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks import peers
from benchmarks.harness import report
from benchmarks.tables import Table, awkward, folds, from_folder

_FORESTS = {"scikit-learn": peers.scikit_learn, "YDF": peers.ydf, "fastforest": peers.fastforest}
_CONTENDERS = {"Rimba": peers.rimba, **_FORESTS, "oneDAL": peers.onedal, "LightGBM": peers.lightgbm}


def run(data: Path | None) -> None:
    if tables := from_folder(data):
        compare(f"the {len(tables)} given tables", tables)
    compare("small, noisy and imbalanced tables", awkward())


def compare(what: str, tables: list[Table]) -> None:
    print(f"{'loss':<32}", *(f"{who:>12}" for who in _CONTENDERS))
    losses = [_losses(table) for table in tables]
    for who in list(_CONTENDERS)[1:]:
        ratio = geometric_mean(loss["Rimba"] / loss[who] for loss in losses)
        report(f"{what}: loss over {who}'s", ratio, at_most=1 if who == "LightGBM" else 0.95)
    behind = {
        table.name: loss["Rimba"] / min(loss[who] for who in (*_FORESTS, "oneDAL"))
        for table, loss in zip(tables, losses, strict=True)
    }
    worst = max(behind, key=behind.__getitem__)
    report("at worst, loss over the best forest's", behind[worst], at_most=1.05, detail=worst)


def _losses(table: Table) -> dict[str, float]:
    splits = [peers.Split(table, *fold) for fold in folds(len(table.y))]
    with warnings.catch_warnings(action="ignore"):  # of unseen categories, and the peers' own
        losses = {who: fmean(split.loss(fit(split)) for split in splits) for who, fit in _CONTENDERS.items()}
    print(f"{table.name:<32}", *(f"{loss:>12.5g}" for loss in losses.values()), flush=True)
    return losses
