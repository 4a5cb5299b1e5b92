"""How every command that trains begins: checks, then workers, then the audit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ad_ray.data.cache import Cache
from ad_ray.data.classes import apply_task, require_two_classes
from ad_ray.data.manifest import Source
from ad_ray.distributed.capacity import Cluster, Crew
from ad_ray.distributed.runtime import ray_session
from ad_ray.models.pretrained import Pretrained
from ad_ray.pipeline.intake.audit import Scope, audit_source
from ad_ray.pipeline.places import Places
from ad_ray.pipeline.plan import Study
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.run_folder import RunFolder
from ad_ray.pipeline.workshop import Workshop
from ad_ray.recipes.schema import Recipe
from ad_ray.training.recipe_check import check_recipe


@dataclass(frozen=True)
class Start:
    places: Places
    source: Source
    cache: Cache
    weights: Pretrained
    reporter: Reporter

    @classmethod
    def checked(
        cls, places: Places, study: Study, recipes: Sequence[Recipe], reporter: Reporter
    ) -> "Start":
        """Whatever can be refused without Ray is refused first."""
        for recipe in recipes:
            check_recipe(recipe)
        places.require_kept("--splits", study.splits.file if study.splits else None)
        source = places.read_source()
        require_two_classes(source.images["label"])
        apply_task(source.images["label"].tolist(), study.task)
        weights = Pretrained(places.weights)
        for recipe in recipes:
            weights.of(recipe)
        return cls(places, source, places.open_cache(), weights, reporter)

    @contextmanager
    def on_ray(
        self, folder: RunFolder, workers: int | None, gpu: bool | None
    ) -> Iterator[tuple[Cluster, Crew]]:
        with ray_session(self.places.address, folder.path / "logs") as cluster:
            from ad_ray.distributed.hiring import hire

            crew = hire(cluster, workers, gpu, [self.source.root, folder.record], self.reporter.say)
            yield Cluster.current(cluster.embedded), crew

    def open_workshop(self, scope: Scope) -> Workshop:
        audit = audit_source(self.source, self.cache, scope, self.reporter)
        return Workshop(
            self.source, self.cache, audit, self.weights, self.reporter, self.places.command
        )
