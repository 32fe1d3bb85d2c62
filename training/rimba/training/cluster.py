"""Growing trees on a Dask cluster. A tree depends on its seed alone, so the forest is the local one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rimba.training.core.grower import Grower
from rimba.training.recipe import Grown, Runner, Task


@contextmanager
def cluster_runner(scheduler: str | None) -> Iterator[Runner | None]:
    """With no scheduler there is no runner, and trees grow on this machine's threads."""
    if scheduler is None:
        yield None
        return
    from rimba.runtime.cluster import connect

    with connect(scheduler) as cluster:

        def run(
            work: Callable[[Grower, Task], Grown], grower: Grower, tasks: Sequence[Task]
        ) -> Iterator[Grown]:
            if not tasks:
                return
            early: dict[int, Grown] = {}
            n_given = 0
            with cluster.sharing(grower) as shared:
                for position, grown in shared.map(work, tasks):
                    early[position] = grown
                    while n_given in early:
                        yield early.pop(n_given)
                        n_given += 1

        yield run
