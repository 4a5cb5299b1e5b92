import cv2
import numpy as np
import pytest
from helpers import encode, phantom_cohort, share_accepted, tensor_for
from sklearn.datasets import load_sample_images

from ad_ray.data.formats.picture import decode
from ad_ray.data.phantoms import phantom_head
from ad_ray.inference.input_check import InputCheck
from ad_ray.inference.one_subject import typical_count
from ad_ray.preprocessing.steps import THUMBNAIL

KNOWN, COHORT = phantom_cohort(subjects=40, slices=8)
UNSEEN, _ = phantom_cohort(subjects=20, slices=8, seed=5)


@pytest.fixture(scope="module")
def check():
    fitted = InputCheck.fit(tensor_for(KNOWN, THUMBNAIL), COHORT.subject)
    return InputCheck.from_bytes(fitted.to_bytes())


COPIES = {
    "as they are": encode,
    "JPEG": lambda image: encode(image, "JPEG", quality=75),
    "RGB": lambda image: encode(np.dstack([image] * 3)),
    "16-bit": lambda image: encode(image.astype(np.uint16) * 257),
    "12-bit in 16": lambda image: encode(image.astype(np.uint16) * 16),
    "darker": lambda image: encode(image // 2),
    "square": lambda image: encode(cv2.resize(image, (128, 128))),
    "smaller": lambda image: encode(cv2.resize(image, (66, 78), interpolation=cv2.INTER_AREA)),
    "larger": lambda image: encode(cv2.resize(image, None, fx=4, fy=4)),
}


@pytest.mark.parametrize("copy", COPIES)
def test_unseen_people_are_accepted(check, copy):
    assert share_accepted(check, [decode(COPIES[copy](image)) for image in UNSEEN]) >= 0.99


def photographs(rng):
    for photo in load_sample_images().images:
        for top, left in rng.integers(200, size=(50, 2)):
            yield cv2.cvtColor(photo[top : top + 208, left : left + 176], cv2.COLOR_RGB2GRAY)


def with_skull(image):
    small = cv2.copyMakeBorder(image, 4, 4, 4, 4, cv2.BORDER_CONSTANT)
    return cv2.ellipse(small, (48, 56), (44, 51), 0, 0, 360, 220, 3)


FOREIGN = {
    "photographs": photographs,
    "nearly blank": lambda rng: rng.integers(2, size=(50, 104, 88), dtype=np.uint8) + 120,
    "noise": lambda rng: rng.integers(256, size=(50, 104, 88), dtype=np.uint8),
    "negatives": lambda rng: 255 - UNSEEN,
    "another plane": lambda rng: phantom_head("NonDemented", 64, rng).swapaxes(0, 1)[20:84],
    "skull on": lambda rng: map(with_skull, UNSEEN),
    "too dark": lambda rng: UNSEEN // 5,
    "brain masks": lambda rng: (UNSEEN > 20).astype(np.uint8) * 255,
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_images_are_refused(check, kind):
    assert share_accepted(check, FOREIGN[kind](np.random.default_rng(0))) <= 0.01


def gamma(power):
    return lambda image: (255 * (image / 255) ** power).round().astype(np.uint8)


def noisy(image):
    return (image + np.random.default_rng(0).normal(0, 15, image.shape)).clip(0, 255)


CAUSES = [
    (with_skull, "has a skull"),
    (lambda image: 255 - image, "a negative"),
    (lambda image: np.pad(image, 14), "framed differently"),
    (lambda image: np.roll(image, 9, axis=1), "framed differently"),
    (gamma(0.25), "contrast is flatter"),
    (gamma(3), "contrast is harsher"),
    (lambda image: cv2.GaussianBlur(image, (0, 0), 1.5), "more blurred"),
    (lambda image: cv2.add(image, 20), "background is not as dark"),
    (noisy, "background is not as dark"),
    (lambda image: cv2.multiply(image, 1.7), "clipped"),
    (np.zeros_like, "blank"),
]


def test_equalised_slices_are_refused_unless_the_training_slices_were_too():
    def fitted(images):
        return InputCheck.fit(tensor_for(images, THUMBNAIL), COHORT.subject, images[::20])

    def equalised(images):
        return [cv2.equalizeHist(image * (image > 10)) for image in images]

    plain, flat = fitted(KNOWN), fitted(equalised(KNOWN))
    assert "equalised" in plain.objection_to_originals(equalised(UNSEEN))
    assert not any(plain.objection_to_originals([image]) for image in UNSEEN)
    assert not any(flat.objection_to_originals([image]) for image in equalised(UNSEEN))


@pytest.mark.parametrize(("change", "cause"), CAUSES)
def test_a_refusal_names_its_cause(check, change, cause):
    thumbnails = tensor_for([change(image).astype(np.uint8) for image in UNSEEN], THUMBNAIL)
    objections = list(filter(None, map(check.objection, thumbnails)))
    assert len(objections) > 0.6 * len(thumbnails)
    assert np.mean([cause in one for one in objections]) > 0.8


def test_repeat_scans_do_not_raise_what_counts_as_a_whole_person():
    repeats = np.concatenate([KNOWN, KNOWN // 2 * 2])
    assert typical_count(tensor_for(repeats, THUMBNAIL), np.tile(COHORT.subject, 2)) == 8


def test_it_is_learned_so_a_model_of_skulls_wants_skulls():
    check = InputCheck.fit(tensor_for(map(with_skull, KNOWN), THUMBNAIL), COHORT.subject)
    assert share_accepted(check, map(with_skull, UNSEEN)) >= 0.99
    assert share_accepted(check, UNSEEN) == 0


def test_a_stray_negative_in_training_does_not_open_the_door():
    images = np.concatenate([255 - KNOWN[:1], KNOWN[1:]])
    check = InputCheck.fit(tensor_for(images, THUMBNAIL), COHORT.subject)
    assert share_accepted(check, UNSEEN) >= 0.99
    assert share_accepted(check, 255 - UNSEEN) == 0


def test_the_fewest_images_that_can_train_give_a_check_that_takes_them():
    check = InputCheck.fit(tensor_for(KNOWN[:48:8], THUMBNAIL), np.arange(6))
    assert share_accepted(check, KNOWN[:48:8]) == 1
