"""Answers from a bundle. `ad-ray predict` and the HTTP routes both call this."""

import threading
from collections.abc import Callable, Mapping, Sequence
from statistics import mode
from typing import TYPE_CHECKING

import numpy as np

from ad_ray.data.formats.reading import decode_scan
from ad_ray.data.scans import Scan
from ad_ray.errors import ForeignImageError, UserError
from ad_ray.inference.age import require_possible_age
from ad_ray.inference.answer import Answer, Level
from ad_ray.inference.bundle import Bundle, Member
from ad_ray.inference.facing import facing_as_trained, is_upside_down
from ad_ray.inference.input_check import InputCheck
from ad_ray.inference.one_subject import count_different
from ad_ray.inference.onnx_member import Graphs, OnnxMember
from ad_ray.inference.regression import NO_MAPS, combiner_for
from ad_ray.inference.volume_check import objection_to_volume
from ad_ray.preprocessing.slicing import ViewImages, apply_chain, apply_views, is_whole_volume
from ad_ray.preprocessing.steps import THUMBNAIL, network_inputs
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.recipes.schema import AXIAL, Preprocessing, Recipe

if TYPE_CHECKING:
    from ad_ray.inference.evidence import Explainer
    from ad_ray.inference.torch_member import TorchMember

# One of a scan's images, as each member and the input check take it: uint8 (height, width).
# Of a volume, it holds the image with the same number in each member's view.
SliceInputs = dict[Preprocessing, np.ndarray]

MOST_FOREIGN_SHARE = 0.25


class ScanInputs(list[SliceInputs]):
    """The inputs of one scan's slices."""

    # What the chain made of the scan, if it went through it. It takes tens of megabytes.
    prepared: PreparedScan | None = None


def _thumbnails(slices: Sequence[SliceInputs]) -> np.ndarray:
    return np.stack([one[THUMBNAIL] for one in slices])


class Predictor:
    """Prepares scans as its bundle's training scans were, and answers for them."""

    def __init__(
        self,
        bundle: Bundle,
        graphs: Mapping[Recipe, Graphs] | None = None,
        threads: int = 0,  # 0 leaves it to the library.
        device: str = "cpu",
    ) -> None:
        """ONNX Runtime runs the members in `graphs`; PyTorch runs the rest, on `device`."""
        self.bundle, self.index, self.combiner = bundle, bundle.index, combiner_for(bundle)
        self._threads, self._device, self.chain = threads, device, bundle.chain
        self._check = InputCheck.from_bytes(bundle.input_check) if bundle.input_check else None
        self._settings = [member.recipe.preprocessing for member in self.index.members]
        self.preprocessings = list(dict.fromkeys([THUMBNAIL, *self._settings]))
        self.views = list(dict.fromkeys(one.view for one in self.preprocessings))
        self.runners: list[Callable[[np.ndarray], np.ndarray]] = [
            OnnxMember(graphs[member.recipe], bundle.weights(member), threads)
            if graphs and member.recipe in graphs
            else self._in_torch(member, device)
            for member in self.index.members
        ]
        for run, size, member in zip(self.runners, self._settings, self.index.members, strict=True):
            if not np.isfinite(run(np.full((1, size.height, size.width), 128, np.uint8))).all():
                raise UserError(f"The weights of {member.recipe.name} are damaged: it answers NaN.")
        self._explainers: dict[int, Explainer] = {}
        self._explaining = threading.Lock()

    def _in_torch(self, member: Member, device: str = "cpu") -> "TorchMember":
        from ad_ray.inference.torch_member import TorchMember  # PyTorch takes 300 MB.

        classes = len(self.index.classes)
        return TorchMember(
            member.recipe, classes, self.bundle.weights(member), device, self._threads
        )

    def prepare_scan(self, contents: Sequence[bytes]) -> ScanInputs:
        """Turn one scan's files into the members' inputs. Raises BadImageError."""
        return self.check_and_preprocess(self.decode_views(contents))

    def decode_views(self, contents: Sequence[bytes]) -> ViewImages:
        """Decode one scan's files to its images in each view that this model needs."""
        scan = facing_as_trained(self._check, decode_scan(contents))
        objection = self.objection_to_volume(scan)
        if self.chain and is_whole_volume(scan) and not objection:
            return apply_chain(scan, self.views, self.chain, self._device)
        views = apply_views(scan, self.views)  # First, so that a blank file is refused as blank.
        if objection:
            raise ForeignImageError(objection)
        return views

    def is_upside_down(self, tensors: SliceInputs) -> bool:
        """Tell whether a picture has to be flipped to lie as the training slices did."""
        return is_upside_down(self._check, tensors[THUMBNAIL])

    def objection_to_volume(self, scan: Scan) -> str:
        """Say why this model cannot prepare a whole volume, or else return ""."""
        return objection_to_volume(self.index, self._check, scan)

    def check_and_preprocess(self, views: Mapping[str, Sequence[np.ndarray]]) -> ScanInputs:
        """Preprocess one scan's images, and refuse a scan that is unlike the training scans.

        The input check looks at the axial view, whichever views the members take.
        """
        inputs = {one: network_inputs(views, one) for one in self.preprocessings}
        images = views[AXIAL]
        slices = ScanInputs(
            {one: own[n] for one, own in inputs.items()} for n in range(len(images))
        )
        slices.prepared = views.prepared if isinstance(views, ViewImages) else None
        objections = list(filter(None, map(self.objection, slices)))
        # A volume's outermost slices may lie beyond the levels that were trained on.
        if len(objections) > MOST_FOREIGN_SHARE * len(slices):
            raise ForeignImageError(mode(objections))
        if objection := self.objection_to_stack(slices) or self.objection_to_originals(images):
            raise ForeignImageError(objection)
        return slices

    def join_scans(
        self, scans: Sequence[Sequence[SliceInputs]], names: Sequence[str]
    ) -> list[SliceInputs]:
        """Return all the scans' slices. Raises ForeignImageError unless they can be one subject's.

        Args:
            names: What a refusal calls each scan.
        """
        slices = [one for scan in scans for one in scan]
        if len(scans) < 2 or not self._check:
            return slices
        if objection := self.objection_to_stack(slices):
            raise ForeignImageError(f"Taking the files together, {objection}.")
        if self._check.one_subject and (
            pair := self._check.one_subject.strangers(_thumbnails(slices))
        ):
            scan_of = np.repeat(range(len(scans)), list(map(len, scans)))
            named = " and ".join(dict.fromkeys(names[scan_of[row]] for row in pair))
            raise ForeignImageError(
                f"The slices seem to be of more than one person: {named} show different "
                "brains at about the same level. Give each person's files on their own."
            )
        return slices

    def objection(self, tensors: SliceInputs) -> str:
        """Say why a slice is unlike the training slices, or else return ""."""
        return self._check.objection(tensors[THUMBNAIL]) if self._check else ""

    def objection_to_stack(self, slices: Sequence[SliceInputs]) -> str:
        """Say why one subject's slices are refused together, or else return ""."""
        return self._check.objection_to_stack(_thumbnails(slices)) if self._check else ""

    def objection_to_originals(self, images: Sequence[np.ndarray]) -> str:
        """Say why axial slices at full size are refused, or else return ""."""
        return self._check.objection_to_originals(images) if self._check else ""

    def level_of(self, slices: Sequence[SliceInputs]) -> Level | None:
        """Choose whether these slices are calibrated as a whole subject or as one slice."""
        return self.combiner.calibration_level(count_different(_thumbnails(slices)))

    def predict(self, slices: Sequence[SliceInputs], age: float | None = None) -> Answer:
        """Give one answer for all the slices, which are taken as one subject's.

        With an `age` in years, a model that was adjusted for age allows for it.
        """
        return self.predict_many([slices], [age])[0]

    def predict_many(
        self, subjects: Sequence[Sequence[SliceInputs]], ages: Sequence[float | None] | None = None
    ) -> list[Answer]:
        """Give an answer for each subject, running each member once for all of them."""
        ages = [None] * len(subjects) if ages is None else ages
        for age in ages:
            require_possible_age(age)
        levels = list(map(self.level_of, subjects))
        logits: list[dict[int, np.ndarray]] = [{} for _ in subjects]
        for member, (run, settings) in enumerate(zip(self.runners, self._settings, strict=True)):
            if asking := [
                n for n, level in enumerate(levels) if member in self.combiner.members_for(level)
            ]:
                rows = run(np.stack([one[settings] for n in asking for one in subjects[n]]))
                for n in asking:
                    logits[n][member], rows = rows[: len(subjects[n])], rows[len(subjects[n]) :]
        return [self.combiner.answer(*one) for one in zip(levels, logits, ages, strict=True)]

    def predict_whole_and_each(
        self, slices: Sequence[SliceInputs], age: float | None = None
    ) -> tuple[Answer, list[Answer]]:
        """Give the subject's answer, and each slice's own, from one pass."""
        require_possible_age(age)
        logits = [
            run(np.stack([one[settings] for one in slices]))
            for run, settings in zip(self.runners, self._settings, strict=True)
        ]

        def answer(rows: slice) -> Answer:
            level = self.level_of(slices[rows])
            return self.combiner.answer(
                level, {member: own[rows] for member, own in enumerate(logits)}, age
            )

        return answer(slice(None)), [answer(slice(n, n + 1)) for n in range(len(slices))]

    def explain(
        self,
        slices: Sequence[SliceInputs],
        images: Sequence[np.ndarray],
        label: str,
        age: float | None = None,
    ) -> list[bytes]:
        """Draw the evidence for `label` over each of `images`, as a PNG.

        `slices` are all the subject's inputs, and `images` the axial slices to show, at full size.
        `age` is the one that the answer was given for.
        """
        from ad_ray.inference.evidence import Explainer, contrast_for, explain

        require_possible_age(age)
        if self.index.regression:
            raise UserError(NO_MAPS)
        if label not in (classes := self.index.classes):
            raise UserError(f"The label must be one of {', '.join(classes)}.")
        weights = self.combiner.weights(self.level_of(slices), age)
        with self._explaining:
            for number in weights.keys() - self._explainers.keys():
                member = self.index.members[number]
                self._explainers[number] = Explainer(
                    member.recipe,
                    self._in_torch(member).networks,
                    self.bundle.typical_maps(member),
                    member.age_lines,
                )
            members = [(self._explainers[number], weight) for number, weight in weights.items()]
            pictures = explain(members, slices, images, contrast_for(label, classes), age)
        if not pictures:
            if any(self._settings[number].view != AXIAL for number in weights):
                raise UserError("There is no evidence map, since only the axial view has maps.")
            raise UserError("There is no evidence map, since only transformers answer here.")
        return pictures
