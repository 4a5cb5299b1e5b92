"""Answers from a bundle. `ad-ray predict` and the HTTP routes both call this."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ad_ray.data.decode import decode
from ad_ray.data.preprocess import THUMBNAIL, preprocess
from ad_ray.errors import UserError
from ad_ray.inference.answer import Answer, Jury
from ad_ray.inference.bundle import Bundle, Member
from ad_ray.inference.input_check import InputCheck
from ad_ray.inference.onnx_member import Graphs, OnnxMember
from ad_ray.recipes.schema import Preprocessing, Recipe

if TYPE_CHECKING:
    from ad_ray.inference.torch_member import TorchMember

Slice = dict[Preprocessing, np.ndarray]


def count_different(slices: Sequence[Slice]) -> int:
    return len({one[THUMBNAIL].tobytes() for one in slices})


class Predictor:
    def __init__(
        self,
        bundle: Bundle,
        graphs: Mapping[Recipe, Graphs] | None = None,
        threads: int = 0,  # 0 leaves it to the library.
        device: str = "cpu",
    ) -> None:
        """ONNX Runtime runs the members in `graphs`; PyTorch runs the rest, on `device`."""
        self.bundle, self.index, self.jury = bundle, bundle.index, Jury(bundle)
        self._threads = threads
        self._check = InputCheck.from_bytes(bundle.input_check) if bundle.input_check else None
        self._settings = [member.recipe.preprocessing for member in self.index.members]
        self.runners: list[Callable[[np.ndarray], np.ndarray]] = [
            OnnxMember(graphs[member.recipe], bundle.weights(member), threads)
            if graphs and member.recipe in graphs
            else self._in_torch(member, device)
            for member in self.index.members
        ]
        for run, size, member in zip(self.runners, self._settings, self.index.members, strict=True):
            if not np.isfinite(run(np.full((1, size.height, size.width), 128, np.uint8))).all():
                raise UserError(f"The weights of {member.recipe.name} are damaged: it answers NaN.")
        # Grad-CAM hooks into its networks, so it has copies of its own, and runs one at a time.
        self._explainers: list[TorchMember] = []
        self._explaining = threading.Lock()

    def _in_torch(self, member: Member, device: str = "cpu") -> "TorchMember":
        from ad_ray.inference.torch_member import TorchMember  # PyTorch takes 300 MB.

        classes = len(self.index.classes)
        return TorchMember(
            member.recipe, classes, self.bundle.weights(member), device, self._threads
        )

    def prepare(self, content: bytes) -> Slice:
        """The file's tensor for each member. Raises BadImageError."""
        return self.prepare_image(decode(content))

    def prepare_image(self, image: np.ndarray) -> Slice:
        thumbnail = preprocess(image, THUMBNAIL)
        if self._check:
            self._check.require_familiar(thumbnail)
        return {
            THUMBNAIL: thumbnail,
            **{one: preprocess(image, one) for one in set(self._settings)},
        }

    def predict(self, slices: Sequence[Slice]) -> Answer:
        """One answer for all the slices, which are taken as one person's."""
        return self.predict_many([slices])[0]

    def predict_many(self, people: Sequence[Sequence[Slice]]) -> list[Answer]:
        """Each member runs once, on the slices of everyone that it votes on."""
        levels = [self.jury.calibration_level(count_different(slices)) for slices in people]
        logits: list[dict[int, np.ndarray]] = [{} for _ in people]
        for member, (run, settings) in enumerate(zip(self.runners, self._settings, strict=True)):
            if asking := [n for n, level in enumerate(levels) if member in self.jury.voters(level)]:
                rows = run(np.stack([one[settings] for n in asking for one in people[n]]))
                for n in asking:
                    logits[n][member], rows = rows[: len(people[n])], rows[len(people[n]) :]
        return list(map(self.jury.answer, levels, logits))

    def explain(self, content: bytes, label: str | None = None) -> bytes:
        """A PNG of the slice under the convolutional members' evidence for `label`, or its own."""
        from ad_ray.inference.grad_cam import grad_cam, overlay

        image, classes = decode(content), self.index.classes
        tensors = self.prepare_image(image)
        if (label := label or self.predict([tensors]).label) not in classes:
            raise UserError(f"The label must be one of {', '.join(classes)}.")
        with self._explaining:
            self._explainers = self._explainers or list(map(self._in_torch, self.index.members))
            heats = [
                heat
                for member, settings in zip(self._explainers, self._settings, strict=True)
                for network in member.networks
                if (heat := grad_cam(network, tensors[settings], classes.index(label))) is not None
            ]
        if not heats:
            raise UserError("This model has no convolutional member, which Grad-CAM needs.")
        return overlay(image, heats)
