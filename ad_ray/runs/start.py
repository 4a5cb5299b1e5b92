"""How every command that trains begins: checks, then workers, then the audit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ad_ray.auditing.audit import Scope, audit_source
from ad_ray.data.classes import apply_task, require_two_classes
from ad_ray.data.manifest import Source
from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.distributed.runtime import ray_session
from ad_ray.models.pretrained import Pretrained
from ad_ray.preprocessing.cache import Cache
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.plan import RunConfig
from ad_ray.runs.run_folder import RunFolder
from ad_ray.runs.workshop import Workshop
from ad_ray.training.recipe_check import check_recipe


@dataclass(frozen=True)
class Start:
    paths: RunPaths
    source: Source
    cache: Cache
    weights: Pretrained
    reporter: Reporter

    @classmethod
    def checked(
        cls, paths: RunPaths, config: RunConfig, recipes: Sequence[Recipe], reporter: Reporter
    ) -> "Start":
        """Whatever can be refused without Ray is refused first."""
        for recipe in recipes:
            check_recipe(recipe)
        paths.require_kept("--splits", config.splits.file if config.splits else None)
        source = paths.read_source()
        require_two_classes(source.images["label"])
        apply_task(source.images["label"].tolist(), config.task)
        weights = Pretrained(paths.weights)
        for recipe in recipes:
            weights.of(recipe)
        return cls(paths, source, paths.open_cache(), weights, reporter)

    @contextmanager
    def on_ray(
        self, folder: RunFolder, workers: int | None, gpu: bool | None
    ) -> Iterator[tuple[Cluster, WorkerResources]]:
        with ray_session(self.paths.address, folder.path / "logs") as cluster:
            from ad_ray.distributed.reservation import reserve_workers

            resources = reserve_workers(
                cluster, workers, gpu, [self.source.root, folder.record], self.reporter.say
            )
            yield Cluster.current(cluster.embedded), resources

    def open_workshop(self, scope: Scope) -> Workshop:
        audit = audit_source(self.source, self.cache, scope, self.reporter)
        return Workshop(
            self.source, self.cache, audit, self.weights, self.reporter, self.paths.command
        )
