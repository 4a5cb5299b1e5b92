"""From a request's body to its slices: choosing the scans, and decoding them within the limits."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ad_ray.data.formats.gain import with_one_gain
from ad_ray.data.formats.grouping import FileGroup
from ad_ray.data.limits import MAX_FILE_BYTES
from ad_ray.data.selection.uploads import select_uploads
from ad_ray.endpoint.asgi import refusing
from ad_ray.endpoint.body import Body, Part
from ad_ray.endpoint.files import Files
from ad_ray.endpoint.limits import Limits
from ad_ray.endpoint.pictures import BYTES_A_PICTURE
from ad_ray.endpoint.queues import Reservation
from ad_ray.endpoint.uploads import split_body
from ad_ray.endpoint.zips import is_zip
from ad_ray.errors import TooLargeError, UserError
from ad_ray.inference.age_origin import MOST_AGE_CHARACTERS, ScanAge, given_age, joint_age
from ad_ray.inference.answer import Answer
from ad_ray.inference.predictor import Predictor, SliceInputs
from ad_ray.preprocessing.memory import decoded_pixels, decoding_bytes
from ad_ray.preprocessing.slicing import RefusedScanError, ViewImages
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.preprocessing.t1.preview import preview
from ad_ray.recipes.schema import AXIAL


class Upload(NamedTuple):
    """A request's body, as it arrived, and any ages in its URL."""

    body: Body
    content_type: str
    ages: Sequence[str] = ()


class Decoding:
    """One request's scans. Call `choose_scans` and then `decode`; both raise UserError."""

    def __init__(
        self, upload: Upload, predictor: Predictor, limits: Limits, with_previews: bool = False
    ) -> None:
        self.scans: list[FileGroup] = []
        self.notes: list[str] = []
        self.age = ScanAge()  # The request's own; once decoded, perhaps a header's.
        self.previews: list[bytes] = []  # Of the scans that were prepared, refused ones too.
        self._upload, self._predictor, self._limits = upload, predictor, limits
        self._with_previews = with_previews
        self.is_large = upload.body.size > MAX_FILE_BYTES  # Even finding its files may take long.
        # Its tensors, and their copy in a batch.
        self._bytes_a_slice = 2 * sum(one.height * one.width for one in predictor.preprocessings)

    @cached_property
    def _parts(self) -> list[Part]:
        """The age is checked here too, so that a bad one waits for no scan."""
        fields = split_body(self._upload.body, self._upload.content_type, self._limits.files)
        in_form = (
            one.read(MOST_AGE_CHARACTERS + 1).decode(errors="replace") for one in fields.ages
        )
        ages = set(map(given_age, [*self._upload.ages, *in_form])) - {ScanAge()}
        if len(ages) > 1:
            raise UserError("The request gives several ages. Give one.")
        self.age = next(iter(ages), ScanAge())
        return fields.files

    @cached_property
    def files(self) -> Files:
        """All the request's files, chosen or not."""
        return Files(self._parts, self._limits)

    @property
    def slice_count(self) -> int:
        """How many slices the chosen scans give."""
        return sum(scan.slices for scan in self.scans)

    def file_of_each_slice(self) -> list[int | None]:
        """Return the position of each slice's upload, or None if it is of a volume or a zip."""
        return [
            self.files.position_of(first)
            if scan.slices == 1 and not self.files.is_zipped(first)
            else None
            for scan in self.scans
            for first in scan.files[:1] * scan.slices
        ]

    def has_only_slices(self) -> bool:
        """Tell whether there is no volume, opening no zip and reading few headers."""
        if len(self._parts) > self._limits.slices or any(map(is_zip, self._parts)):
            return False
        return all(scan.slices == 1 for scan in self.files.groups)

    def choose_scans(self, reservation: Reservation) -> None:
        """Pick the T1 scans, and refuse too much before the model's inputs are made."""
        files = self.files
        if volumes := [scan for scan in files.groups if scan.slices > 1]:
            # A volume is decoded here if only its pixels can tell what it is.
            self._require_few_unknown_voxels(volumes)
            reservation.wait_for(max(self._peak_bytes(scan, chain=False) for scan in volumes))
        self.scans, _, note = select_uploads(files, files.infos, files.names)
        self.notes = [note, *(scan.note for scan in self.scans)]
        infos = [files.infos[file] for scan in self.scans for file in scan.files]
        if len(infos) > 1:
            self._require_few_pixels(sum(math.prod(info.shape) for info in infos))
        if self.slice_count > (most := self._limits.slices):
            raise TooLargeError(f"The files make over {most:,} slices in all.")
        patients = {files.infos[scan.files[0]].patient for scan in self.scans if scan.slices > 1}
        if len(patients - {""}) > 1:
            raise UserError(
                "The series' headers name more than one person. "
                "Give each person's files on their own."
            )

    def decode(
        self, reservation: Reservation, shown: range = range(0)
    ) -> tuple[list[SliceInputs], list[np.ndarray]]:
        """Return every slice's tensors, and the pixels of those that are to be shown.

        A scan that quality control refuses is left out, unless no other remains.
        """
        pictures = [scan.files[0] for scan in self.scans if self._is_picture(scan)]
        reservation.wait_for(self._bytes_needed(pictures, len(shown)))
        with_gain = self._read_pictures(pictures)
        inputs: dict[FileGroup, list[SliceInputs]] = {}
        images: list[np.ndarray] = []
        ages = []
        for scan in self.scans:
            with refusing(position := self.files.position_of(scan.files[0])):
                try:
                    views, age = self._decode_scan(scan, with_gain)
                except RefusedScanError as error:
                    self._keep_preview(error.prepared)
                    if not inputs and scan is self.scans[-1]:
                        raise
                    self.notes.append(f"one in file {position + 1} was left out, since {error}")
                    continue
                self._keep_preview(views.prepared)
                first = sum(map(len, inputs.values()))
                images += [one for n, one in enumerate(views[AXIAL], first) if n in shown]
                inputs[scan] = list(self._predictor.check_and_preprocess(views))
                ages.append(age)
                del views
            if len(images) > 1:  # Stretching a slice gives more pixels than its header declares.
                self._require_few_pixels(sum(image.size for image in images))
        self.scans, self.age = list(inputs), joint_age(ages)
        reservation.shrink(self._kept_bytes(len(shown), sum(image.size for image in images)))
        names = [f"file {self.files.position_of(scan.files[0]) + 1}" for scan in self.scans]
        return self._predictor.join_scans(list(inputs.values()), names), images

    def _decode_scan(
        self, scan: FileGroup, with_gain: dict[int, bytes]
    ) -> tuple[ViewImages, ScanAge]:
        contents = [with_gain.pop(file, b"") or self.files[file] for file in scan.files]
        views = self._predictor.decode_views(contents)
        return views, self.age.or_in_header(self._predictor.bundle, contents[0])

    def annotate(self, answer: Answer) -> Answer:
        """Add to an answer where its age came from, and the notes on its scans."""
        return self.age.record_in(answer).noting(self.notes)

    def close(self) -> None:
        """Let go of the files now: a refusal's traceback may hold this object for long."""
        vars(self).pop("files", None)

    def _is_picture(self, scan: FileGroup) -> bool:
        return self.files.infos[scan.files[0]].kind == "picture"

    def _read_pictures(self, pictures: list[int]) -> dict[int, bytes]:
        """All at once, since 16-bit slices of one subject share one gain."""
        contents = []
        for file in pictures:
            with refusing(self.files.position_of(file)):
                contents.append(self.files[file])
        return dict(zip(pictures, with_one_gain(contents), strict=True))

    def _keep_preview(self, prepared: PreparedScan | None) -> None:
        if prepared and self._with_previews:
            self.previews.append(preview(prepared))

    def _bytes_needed(self, pictures: list[int], shown: int) -> int:
        """Scans are decoded one at a time, so only the largest counts."""
        scans = [[self.files.infos[file] for file in scan.files] for scan in self.scans]
        pixels = sum(sorted(map(decoded_pixels, scans), reverse=True)[:shown])
        kept = self._kept_bytes(shown, min(pixels, self._limits.pixels))
        peak = max(self._peak_bytes(scan, bool(self._predictor.chain)) for scan in self.scans)
        return kept + peak + self.files.bytes_to_read(pictures)

    def _peak_bytes(self, scan: FileGroup, chain: bool) -> int:
        infos = [self.files.infos[file] for file in scan.files]
        stored = 0 if self._is_picture(scan) else self.files.bytes_to_read(scan.files)
        return stored + decoding_bytes(infos, self._predictor.views, chain)

    def _kept_bytes(self, shown: int, pixels: int) -> int:
        return self.slice_count * self._bytes_a_slice + shown * BYTES_A_PICTURE + pixels

    def _require_few_unknown_voxels(self, volumes: list[FileGroup]) -> None:
        infos = (self.files.infos[file] for scan in volumes for file in scan.files)
        sizes = (math.prod(info.shape[:3]) for info in infos if not info.header)
        if len(volumes) > 1 and sum(map(abs, sizes)) > (most := self._limits.unknown_voxels):
            raise TooLargeError(
                f"The volumes have over {most:,} voxels in all, and their headers do not say "
                "which is the T1 scan. Send only that one."
            )

    def _require_few_pixels(self, count: int) -> None:
        if count > (most := self._limits.pixels):
            raise TooLargeError(f"The files have over {most:,} pixels in all.")
