"""Answers from a bundle. `ad-ray predict` and the HTTP routes both call this."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ad_ray.data.formats.scans import decode_scan
from ad_ray.data.preprocess import THUMBNAIL, preprocess
from ad_ray.errors import ForeignImageError, UserError
from ad_ray.inference.answer import Answer, Jury, Level
from ad_ray.inference.bundle import Bundle, Member
from ad_ray.inference.input_check import InputCheck
from ad_ray.inference.onnx_member import Graphs, OnnxMember
from ad_ray.recipes.schema import Preprocessing, Recipe

if TYPE_CHECKING:
    from ad_ray.inference.torch_member import TorchMember

Slice = dict[Preprocessing, np.ndarray]

MOST_FOREIGN_SHARE = 0.25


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

    def prepare_scan(self, contents: Sequence[bytes]) -> list[Slice]:
        """For each slice of one scan's files, its tensor for each member. Raises BadImageError."""
        return self.prepare_slices(decode_scan(contents))

    def prepare_slices(self, images: Sequence[np.ndarray]) -> list[Slice]:
        slices = list(map(self._preprocess, images))
        objections = list(filter(None, map(self.objection, slices)))
        # A volume's outermost slices may lie beyond the levels that were trained on.
        if len(objections) > MOST_FOREIGN_SHARE * len(slices):
            raise ForeignImageError(objections[0])
        return slices

    def _preprocess(self, image: np.ndarray) -> Slice:
        return {one: preprocess(image, one) for one in {THUMBNAIL, *self._settings}}

    def objection(self, tensors: Slice) -> str:
        """Why the slice is unlike the training slices, or else empty."""
        return self._check.objection(tensors[THUMBNAIL]) if self._check else ""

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

    def predict_whole_and_each(self, slices: Sequence[Slice]) -> tuple[Answer, list[Answer]]:
        """The person's answer, and each slice's own, from one pass."""
        logits = [
            run(np.stack([one[settings] for one in slices]))
            for run, settings in zip(self.runners, self._settings, strict=True)
        ]

        def answer(rows: slice) -> Answer:
            level = self.jury.calibration_level(count_different(slices[rows]))
            return self.jury.answer(level, {member: own[rows] for member, own in enumerate(logits)})

        return answer(slice(None)), [answer(slice(n, n + 1)) for n in range(len(slices))]

    def explain(self, images: Sequence[np.ndarray], label: str, level: Level | None) -> list[bytes]:
        """A PNG of each decoded slice under the evidence for `label` in an answer at `level`."""
        return [self._explain(image, label) for image in images]

    def _explain(self, image: np.ndarray, label: str) -> bytes:
        from ad_ray.inference.grad_cam import grad_cam, overlay

        tensors, classes = self._preprocess(image), self.index.classes
        if label not in classes:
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
            raise UserError("No member has a map for Grad-CAM; tissue-linear and best have none.")
        return overlay(image, heats)
