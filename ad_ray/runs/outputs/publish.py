"""The last stages of a plan, from its stored folds to its report."""

from collections.abc import Mapping

from ad_ray.evaluation.summary import describe_scoring
from ad_ray.inference.bundle import ROSTER_FILE
from ad_ray.inference.evidence import typical_maps
from ad_ray.models.registry import fixed_features_key
from ad_ray.recipes.schema import Recipe
from ad_ray.report.headlines import headline
from ad_ray.report.pictures import Illustrations
from ad_ray.runs.outputs.age_lines import adjusted_logits, with_out_of_fold_lines
from ad_ray.runs.outputs.evidence_maps import FoldModels, draw_evidence_maps
from ad_ray.runs.outputs.examples import worst_mistakes
from ad_ray.runs.outputs.files import save_run, write_report
from ad_ray.runs.outputs.held_out import HeldOut
from ad_ray.runs.outputs.profile import DataProfile
from ad_ray.runs.outputs.results import RunDescription, SweepSummary, TrainedMember, TrainedRun
from ad_ray.runs.outputs.scoring import score_run
from ad_ray.runs.plan import Plan
from ad_ray.training.checkpoints import FoldResult, serialize

FoldResults = Mapping[Recipe, list[FoldResult]]


def publish_plan(
    plan: Plan, profile: DataProfile, command: str, sweep: SweepSummary | None = None
) -> str:
    """Score a trained plan, write its files and report, and return its headline.

    Args:
        command: The command line that would repeat the run, for the report.
        sweep: The sweep that chose the plan's recipe, if one did.
    """
    out, slices = plan.folder.path, plan.data.audit.slices
    results = load_fold_results(plan)
    run = TrainedRun(
        _describe(plan, profile),
        [_member(plan, recipe, folds) for recipe, folds in results.items()],
        collect_held_out(plan, results),
        plan.data.audit.summary,
        profile.input_check,
        profile.fingerprints,
        profile.chain,
        sweep,
    )
    scores = score_run(run)
    content = save_run(out, run, scores)

    table = run.held_out.table
    models = [FoldModels(one.recipe, results[one.recipe], one.typical_maps) for one in run.members]
    illustrations = Illustrations(
        {**profile.examples, "mistakes": worst_mistakes(slices, table, scores.reported)},
        draw_evidence_maps(slices, plan.cohort, table, models, scores),
        profile.projections,
    )
    write_report(out, content, illustrations, command, plan.data.listed, plan.config.prevalence)
    return headline(scores.metrics)


def is_published(plan: Plan) -> bool:
    """Return whether the folder has its report, and the files that earlier releases left out."""
    wanted = "report.html", ROSTER_FILE, *plan.protocol.extra_files
    return all((plan.folder.path / name).is_file() for name in wanted)


def load_fold_results(plan: Plan) -> FoldResults:
    """Read every fold of every recipe, with its line in age if any. All must be finished."""
    results = {one: [files.load_result() for files in plan.files(one)] for one in plan.recipes}
    for recipe, folds in results.items():
        if plan.age_adjustment.is_made and not recipe.needs_whole_subject:
            results[recipe] = with_out_of_fold_lines(plan, folds)
    return results


def collect_held_out(plan: Plan, results: FoldResults) -> HeldOut:
    """Join the folds' test logits into one set of held-out rows, adjusted if the run is."""
    held_out = plan.protocol.held_out(
        {recipe: [fold.logits.numpy() for fold in folds] for recipe, folds in results.items()}
    )
    if not plan.age_adjustment.is_made:
        return held_out
    adjusted = {
        recipe: [adjusted_logits(plan, number, fold) for number, fold in enumerate(folds)]
        for recipe, folds in results.items()
    }
    return plan.protocol.held_out(adjusted).adjusting(held_out)


def serialize_folds(recipe: Recipe, folds: list[FoldResult]) -> list[bytes]:
    """Return each fold's weights as the bundle stores them."""
    first, *others = (fold.weights for fold in folds)
    if fixed_features_key(recipe):  # The bundle holds a frozen backbone once, in the first fold.
        others = [{k: t for k, t in own.items() if k.startswith("head.")} for own in others]
    return list(map(serialize, (first, *others)))


def _member(plan: Plan, recipe: Recipe, folds: list[FoldResult]) -> TrainedMember:
    folds = folds[: plan.protocol.bundled_folds]
    typical = None
    if recipe.needs_whole_subject:
        images = plan.data.tensor(recipe.preprocessing)
        adjustment = plan.age_adjustment
        controls = adjustment.sample_of_all(plan.protocol).controls if adjustment.is_made else None
        typical = typical_maps(recipe, len(plan.cohort.classes), folds[0].weights, images, controls)
    return TrainedMember(
        recipe,
        serialize_folds(recipe, folds),
        [fold.history.without_times for fold in folds],
        typical,
        [fold.age_line for fold in folds if fold.age_line],
    )


def _describe(plan: Plan, profile: DataProfile) -> RunDescription:
    config, cohort = plan.config, plan.cohort
    return RunDescription(
        protocol=config.protocol,
        synthetic=plan.data.audit.summary["synthetic"],
        shuffled=config.shuffled,
        overrides=config.overrides,
        task=plan.protocol.task,
        too_few_people=plan.small_classes,
        folds=plan.protocol.bundled_folds,
        splits=config.splits.file.name if cohort.fold_names and config.splits else None,
        **describe_scoring(cohort.classes, cohort.seed),
        training_data=profile.training_data,
        two_people_refused=profile.two_people_refused,
        age_adjustment=plan.age_adjustment.describe(plan.protocol),
    )
