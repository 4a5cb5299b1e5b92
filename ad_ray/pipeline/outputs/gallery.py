"""The report's Grad-CAM gallery."""

import numpy as np

from ad_ray.data.preprocess import preprocess
from ad_ray.evaluation.pooling import slice_probabilities
from ad_ray.inference.grad_cam import grad_cam, overlay
from ad_ray.inference.torch_member import restore_network
from ad_ray.pipeline.outputs.collect import Results
from ad_ray.pipeline.outputs.held_out import HeldOut
from ad_ray.pipeline.plan import Plan
from ad_ray.pipeline.workshop import Workshop
from ad_ray.report.pictures import Picture

_PICTURES = 8


def galleries(
    plan: Plan, workshop: Workshop, held_out: HeldOut, results: Results
) -> dict[str, list[Picture]]:
    """Held-out slices drawn at random from each class, explained by the fold that scored them."""
    classes, real = held_out.scored.classes, held_out.table[held_out.table["path"] != ""]
    people = real.sample(frac=1, random_state=0).drop_duplicates("subject")
    chosen = people.groupby("label").head(max(1, _PICTURES // len(classes)))
    chosen = chosen.sort_values("label", key=lambda labels: labels.map(classes.index))
    images = workshop.source.read_slices(chosen)
    pictures: dict[str, list[Picture]] = {}
    for member, (recipe, folds) in enumerate(results.items()):
        probabilities = slice_probabilities(held_out.scored.member(member).logits)
        networks = {
            fold: restore_network(
                recipe, len(classes), folds[plan.cohort.fold_number(fold)].weights
            )
            for fold in set(chosen["fold"])
        }
        for row, image in zip(chosen.itertuples(), images, strict=True):
            answer = int(np.argmax(probabilities[row.Index]))
            heat = grad_cam(networks[row.fold], preprocess(image, recipe.preprocessing), answer)
            if heat is not None:
                chance = probabilities[row.Index, answer]
                picture = Picture(overlay(image, [heat]), row.label, classes[answer], chance)
                pictures.setdefault(recipe.name, []).append(picture)
    return pictures
