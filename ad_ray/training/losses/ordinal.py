"""A loss that uses the order of the stages."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ad_ray.data.classes import is_control, ordered
from ad_ray.errors import UserError, name_some
from ad_ray.recipes.schema import Recipe
from ad_ray.training.losses import Loss, register_loss

_NAME = "ordinal"
# The stages that follow the controls, from the mildest. Each scale's stages exclude one another.
_SCALES = (
    ("verymilddemented", "milddemented", "moderatedemented", "severedemented"),
    ("verymilddemented", "mildormoderatedemented", "severedemented"),
    *(
        (*impaired, demented)
        for impaired in (("mci",), ("emci", "lmci"))
        for demented in ("ad", "dementia", "demented")
    ),
)


@register_loss(_NAME)
class Ordinal(Loss):
    """Sums the cross-entropy of "beyond this stage or not" over the boundaries between stages.

    So an answer costs more the further it is from the truth. The outputs stay a softmax whose
    best values are the true probabilities, and with two classes this is cross-entropy.
    """

    def __init__(self, frequency: Tensor, sigmoid: bool, names: Sequence[str] = ()) -> None:
        super().__init__(frequency, sigmoid, names)
        rank = torch.tensor(stage_ranks(names) or range(len(frequency)), device=frequency.device)
        # (classes, boundaries)
        self._beyond = rank[:, None] > torch.arange(len(rank) - 1, device=rank.device)

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        on_true_side = self._beyond == self._beyond[labels][:, None]
        log_shares = torch.where(on_true_side, logits.log_softmax(1)[:, :, None], -torch.inf)
        return -log_shares.logsumexp(dim=1).sum(dim=1)


def stage_ranks(classes: Sequence[str]) -> list[int] | None:
    """Return each class's place from healthy to severe, or None if no such order is known."""
    names = ["" if is_control(name) else name.casefold() for name in classes]
    for scale in _SCALES:
        present = [name for name in ("", *scale) if name in names]
        if len(present) == len(names):
            return [present.index(name) for name in names]
    return None


def require_order(recipe: Recipe, classes: Sequence[str]) -> None:
    """Refuse the ordinal loss for classes that are not known stages."""
    if getattr(recipe, "loss", "") == _NAME and stage_ranks(classes) is None:
        raise UserError(
            f"Recipe {recipe.name}: the ordinal loss needs classes with a known order, and "
            f"{name_some(ordered(classes), 6)} have none. It knows the stages of CDR, and CN, "
            "MCI (or EMCI and LMCI) and AD. Rename the classes, or leave loss out."
        )
