"""A recipe in the sentences of a methods section."""

from collections.abc import Iterator

from ad_ray.recipes.schema import GradientRecipe, LogisticRecipe, Recipe
from ad_ray.report.wording import listing

_OPTIMIZERS = {"adam": "Adam", "adamax": "Adamax", "rmsprop": "RMSprop"}


def describe_inputs(recipe: Recipe, has_volumes: bool) -> str:
    """Say what the recipe's model is given of a scan."""
    settings = recipe.preprocessing
    view = f"{settings.view} " * has_volumes
    steps = f", after the steps {listing(settings.steps)}" if settings.steps else ""
    return (
        f"{recipe.name} was given {view}slices of {settings.height}×{settings.width} pixels{steps}."
    )


def describe_model(recipe: Recipe, is_regression: bool) -> str:
    """Say what the recipe fits, and how."""
    if isinstance(recipe, LogisticRecipe):
        sentences = [_linear(recipe, is_regression)]
    else:
        sentences = list(_network(recipe, is_regression))
    if recipe.altered_copies:
        sentences.append("It also trained on copies of the slices in other contrast and sharpness.")
    return " ".join(sentences)


def describe_imbalance(recipe: Recipe) -> str:
    """Say what the recipe does about classes of unequal size."""
    if recipe.imbalance == "none":
        return f"{recipe.name} trained with no strategy against class imbalance."
    return f"{recipe.name} trained with the strategy {recipe.imbalance} against class imbalance."


def _linear(recipe: LogisticRecipe, is_regression: bool) -> str:
    features = "maps of fluid, grey matter and white matter"
    if recipe.backbones:
        features += f" and the features of a frozen, pretrained {listing(recipe.backbones)}"
    kind = "a ridge regression" if is_regression else "an L2-penalised logistic regression"
    return (
        f"It is {kind} (inverse regularisation {recipe.inverse_regularization:g}) on {features}, "
        "averaged over the slices."
    )


def _network(recipe: GradientRecipe, is_regression: bool) -> Iterator[str]:
    built = f"It is the neural network {recipe.network}"
    if recipe.backbones:
        state = "frozen" if recipe.frozen else "fine-tuned"
        built += f" on a pretrained {listing(recipe.backbones)} ({state})"
    settings = {
        "learning rate": f"{recipe.learning_rate:g}",
        "schedule": recipe.schedule,
        "decay a step": recipe.step_decay,
        "weight decay": recipe.weight_decay,
        "dropout": recipe.dropout,
        "batch size": recipe.batch_size,
        "loss": "squared error" if is_regression else recipe.loss,
    }
    stated = ", ".join(f"{name} {value}" for name, value in settings.items() if value)
    epochs = "up to " * bool(recipe.patience) + f"{recipe.epochs} epoch" + "s" * (recipe.epochs > 1)
    optimizer = _OPTIMIZERS[recipe.optimizer]
    yield f"{built}, trained on slices for {epochs} with {optimizer} ({stated})."
    if recipe.patience:
        yield (
            f"The epoch with the best validation {recipe.monitor} was kept, with early stopping "
            f"at a patience of {recipe.patience}."
        )
    else:
        yield "The last epoch was kept."
    if recipe.loss == "ordinal":
        yield "That loss sums the cross-entropies at each boundary between stages."
    if recipe.select_features:
        yield "Its features were first chosen stepwise, on the training slices."
    if recipe.augment:
        yield "Training slices got a random mirroring, rotation, zoom, shift and gamma."
