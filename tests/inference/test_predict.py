"""The bundle, and answers from it."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from helpers import ad_ray, early_refusal, edited_bundle, encode, read_csv, refusal, upload
from safetensors.numpy import load
from scipy.special import softmax
from training_helpers import IMAGES, quick
from typer.testing import CliRunner

from ad_ray.cli.app import app
from ad_ray.data.formats.picture import decode
from ad_ray.data.phantoms import phantom_head
from ad_ray.data.source import read_source
from ad_ray.errors import UserError
from ad_ray.inference.bundle import load_bundle, make_bundle
from ad_ray.inference.integrity import with_checksum
from ad_ray.inference.onnx_export import export_graphs
from ad_ray.inference.onnx_member import OnnxMember
from ad_ray.inference.overlay import KEY_HEIGHT
from ad_ray.inference.predictor import Predictor
from ad_ray.inference.torch_member import TorchMember, restore_network
from ad_ray.models.inputs import apply_in_batches
from ad_ray.models.layers import trainable
from ad_ray.models.registry import build_network
from ad_ray.preprocessing.cache import Cache, make_shards
from ad_ray.recipes.schema import AXIAL
from ad_ray.runs.outputs.held_out import HeldOut
from ad_ray.training.checkpoints import serialize

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="module")
def predictor(demo):
    return Predictor(load_bundle(demo[0]), device=DEVICE)


@pytest.fixture(scope="module")
def slices(predictor, subject):
    return [predictor.prepare_scan([file.read_bytes()])[0] for file in subject]


def test_a_file_gives_the_tensor_that_it_had_in_training(demo, predictor):
    out, _ = demo
    source = read_source(out / "phantoms", None)
    images = source.images[::97]
    for row, path in enumerate(images["path"]):
        for settings, tensor in predictor.prepare_scan([(source.root / path).read_bytes()])[
            0
        ].items():
            trained = Cache(out / "cache").tensor(make_shards(source), settings, images["digest"])
            np.testing.assert_array_equal(tensor, trained[row])


def test_a_recipes_own_steps_are_applied_when_it_answers(two_workers, phantoms):
    predictor, source = Predictor(load_bundle(two_workers)), read_source(*phantoms)
    settings, first = predictor.index.members[0].recipe.preprocessing, source.images[:1]
    (trained,) = Cache(two_workers / "cache").tensor(make_shards(source), settings, first["digest"])
    (served,) = predictor.prepare_scan([(source.root / first["path"][0]).read_bytes()])
    assert settings.steps
    np.testing.assert_array_equal(served[settings], trained)


def test_the_bundled_fold_models_give_the_logits_that_were_scored(demo, predictor):
    held_out = HeldOut.load(demo[0])
    for row in held_out.table[::97].itertuples():
        tensors = predictor.prepare_scan([(demo[0] / "phantoms" / row.path).read_bytes()])[0]
        for number, member in enumerate(predictor.index.members):
            logits = predictor.runners[number](tensors[member.recipe.preprocessing][None])
            scored = held_out.scored.logits[number, row.Index]
            assert logits[0, row.fold] == pytest.approx(
                scored, abs=2e-2 if DEVICE == "cuda" else 1e-4
            )


def test_answers_follow_the_calibration_that_was_scored(demo, predictor):
    """The bundle saw these subjects, so it must do at least about as well as their scores."""
    rows, held_out = read_csv(demo[0] / "predictions.csv"), HeldOut.load(demo[0])
    subjects = {row["subject"]: row for row in read_csv(demo[0] / "subjects.csv")[::4]}
    calibration, gaps, gains = predictor.index.calibration.person, [], []
    for subject, scored in subjects.items():
        files = [demo[0] / "phantoms" / row["path"] for row in rows if row["subject"] == subject]
        slices = [predictor.prepare_scan([file.read_bytes()])[0] for file in files]
        answer = predictor.predict(slices)
        logits = [
            run(np.stack([one[member.recipe.preprocessing] for one in slices])).mean(axis=(0, 1))
            for run, member in zip(predictor.runners, predictor.index.members, strict=True)
        ]
        unseen = held_out.scored.logits[:, held_out.table["subject"] == subject].mean(axis=1)
        served, out_of_fold = calibration.probabilities(np.stack([logits, unseen], axis=1))
        assert list(answer.probabilities.values()) == pytest.approx(served, abs=1e-4)
        gaps += [*abs(out_of_fold - [float(scored[f"p_{name}"]) for name in answer.probabilities])]
        gains.append(answer.probabilities[scored["label"]] - float(scored[f"p_{scored['label']}"]))
        assert answer.label in answer.plausible
        assert answer.decision.positive == (1 - answer.probabilities["NonDemented"] > 0.5)
        assert answer.decision.positive == (answer.label != "NonDemented")
    assert np.mean(gaps) < 0.04 and np.mean(gains) > 0


def test_a_member_that_needs_a_whole_person_sits_out_for_less(predictor, slices):
    questions = slices[:1], slices[:3], slices[:1] * 16, slices[:12], slices
    answers = [predictor.predict(question) for question in questions]
    assert [a.level for a in answers] == ["slice", *["person"] * 4]
    assert [a.calibrated_for for a in answers] == ["slice"] * 3 + ["person"] * 2
    assert [a.sat_out for a in answers] == [["tissue-linear"]] * 3 + [[]] * 2
    for answer in answers:
        assert ("tissue-linear" in [vote.name for vote in answer.members]) != bool(answer.sat_out)
        assert sum(vote.weight for vote in answer.members) == pytest.approx(1)

    for alone, batched in zip(answers, predictor.predict_many(questions), strict=True):
        assert batched.probabilities == pytest.approx(alone.probabilities, abs=1e-5)


def test_text_csv_and_json_give_the_decision_where_the_control_is_likeliest(
    demo, subject, tmp_path
):
    def always_45_35_20(index):
        for level in ("slice", "person"):
            fitted = index["calibration"][level]
            fitted["weights"] = [0] * len(fitted["weights"])
            fitted["bias"] = np.log([0.45, 0.35, 0.2]).tolist()

    model = edited_bundle(demo[0] / "model", tmp_path / "model", always_45_35_20)
    text = printed("predict", model, subject[0], "--csv", tmp_path / "a.csv")
    answer = json.loads(printed("predict", model, subject[0], "--json"))
    (row,) = read_csv(tmp_path / "a.csv")
    assert answer["decision"]["positive"]
    assert answer["label"] == row["label"] == "VeryMildDemented"
    assert ": VeryMildDemented (" in text and "0.55, over the threshold of 0.50" in text
    assert (float(row["risk"]), float(row["threshold"])) == pytest.approx((0.55, 0.5))


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_csv_replaces_only_its_own_answers(demo, subject, tmp_path):
    table, command = tmp_path / "table.csv", ("predict", demo[0], subject[0], "--csv")
    table.touch()
    for _ in range(2):
        printed(*command, table)
    annotated = table.read_bytes().replace(b"\r\n", b",reviewed\r\n")
    for theirs in (b"path,label\r\nscan.jpg,AD\r\n", annotated, subject[0].read_bytes()):
        table.write_bytes(theirs)
        assert "already exists" in early_refusal(*command, table)
        assert table.read_bytes() == theirs
    assert "already exists" in early_refusal(*command, tmp_path)


def test_noisy_copies_of_a_slice_are_one_slice(predictor, subject):
    rng, image = np.random.default_rng(0), decode(subject[8].read_bytes())
    copies = (image + rng.normal(0, 3, (32, *image.shape))).clip(0, 255).astype(np.uint8)
    answer = predictor.predict(predictor.check_and_preprocess({AXIAL: copies}))
    alone = predictor.predict(predictor.check_and_preprocess({AXIAL: [image]}))
    assert (answer.calibrated_for, answer.sat_out) == ("slice", ["tissue-linear"])
    assert answer.probabilities == pytest.approx(alone.probabilities, abs=0.1)


def test_two_people_get_no_answer_as_one(demo, subject, other_subject):
    error = early_refusal("predict", demo[0], *subject, *other_subject, "--person")
    assert "more than one person" in error
    assert all(any(file.name in error for file in files) for files in (subject, other_subject))


def colour_of(png):
    """How much redder than blue each pixel of the slice is, and the same along the key."""
    picture = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR).astype(int)
    red = picture[..., 2] - picture[..., 0]
    return red[:-KEY_HEIGHT], red[5 - KEY_HEIGHT]


def test_the_map_is_of_the_members_that_answered(demo, subject, slices, tmp_path):
    images = [decode(file.read_bytes()) for file in subject[:2]]

    def maps(name, weights, keep):
        def edit(index):
            index["members"] = [index["members"][number] for number in keep]
            for level in ("slice", "person"):
                index["calibration"][level] |= {"weights": weights, "voters": [*range(len(keep))]}

        predictor = Predictor(load_bundle(edited_bundle(demo[0] / "model", tmp_path / name, edit)))
        return predictor.explain(slices, images, "VeryMildDemented")

    linear = maps("linear", [1], [0])
    assert maps("idle cnn", [1, 0], [0, 1]) == linear
    assert maps("idle linear", [0, 1], [0, 1]) == maps("cnn", [1], [1]) != linear
    evidence, key = colour_of(linear[0])
    assert evidence.min() < -50 and evidence.max() > 50
    assert key[0] < -100 and key[-1] > 100


def test_the_linear_map_shows_how_a_person_differs_from_the_others(predictor):
    def ventricles(stage):
        images = phantom_head(stage, 16, np.random.default_rng(0))
        (png,) = predictor.explain(
            predictor.check_and_preprocess({AXIAL: images}), images[8:9], "MildOrModerateDemented"
        )
        return colour_of(png)[0][80:176, 70:146].mean()

    assert ventricles("NonDemented") < 0 < ventricles("ModerateDemented")


def test_the_card_says_what_it_was_trained_on(predictor):
    assert predictor.bundle.card["trained_on"] == (
        "960 slices of 60 synthetic phantoms: 30 NonDemented, 18 VeryMildDemented, "
        "12 MildOrModerateDemented. The slices show no skull."
    )
    assert predictor.bundle.card["two_people_refused"] > 0.9


def test_the_command_refuses_bad_and_foreign_files_and_answers_the_rest(demo, subject, tmp_path):
    shutil.copy(subject[0], tmp_path / "good.jpg")
    (tmp_path / "bad.png").write_text("not a scan")
    (tmp_path / "foreign.png").write_bytes(encode(255 - IMAGES[0]))
    assert "bad.png" in refusal("predict", demo[0], tmp_path, "--csv", tmp_path / "answers.csv")
    bad, foreign, good = read_csv(tmp_path / "answers.csv")
    assert bad["error"] and not bad["label"] and not good["error"]
    assert "unlike the slices" in foreign["error"] and not foreign["label"]
    assert good["label"] in good["plausible"].split("; ")


@pytest.mark.parametrize("name", ["bio-ad", "cnn32", "light-cnn", "tinynet", "transfer"])
def test_onnx_gives_each_fold_the_logits_of_its_own_network(name):
    chosen, weights = quick(name), []
    network = build_network(chosen, 2)
    for _ in range(2):
        for parameter in trainable(network).values():
            parameter.data += torch.randn_like(parameter) * 0.01
        weights.append(serialize(network.state_dict()))
    graphs = export_graphs(make_bundle(["a", "b"], {chosen: weights}, {}, None, b"", b""))[chosen]
    assert (graphs.shared is not None) == (name == "bio-ad")

    size = chosen.preprocessing.height, chosen.preprocessing.width
    images = np.random.default_rng(0).integers(256, size=(17, *size), dtype=np.uint8)
    networks = [restore_network(chosen, 2, to_torch(load(fold))) for fold in weights]
    plain = [apply_in_batches(n, torch.from_numpy(images), torch.arange(17)) for n in networks]
    assert not torch.allclose(*plain, atol=1e-3)
    for member in OnnxMember(graphs, weights, 1), TorchMember(chosen, 2, weights, DEVICE):
        for rows in slice(1), slice(None):
            expected = np.stack(plain, axis=1)[rows]
            np.testing.assert_allclose(member(images[rows]), expected, rtol=1e-4, atol=1e-4)


def to_torch(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def as_format_1(index):
    del index["calibration"], index["input_check"], index["roster"], index["card"]["ensemble"]
    del index["chain"]
    index["format_version"], index["card"]["calibrated"] = 1, False


def test_a_format_1_bundle_still_averages_its_fold_models(demo, predictor, slices, tmp_path):
    old = Predictor(load_bundle(edited_bundle(demo[0] / "model", tmp_path / "old", as_format_1)))
    answer = old.predict(slices[:1])
    every_model = [
        softmax(run(slices[0][member.recipe.preprocessing][None])[0], axis=1)
        for run, member in zip(predictor.runners, predictor.index.members, strict=True)
    ]
    expected = np.mean(every_model, axis=(0, 1))
    assert list(answer.probabilities.values()) == pytest.approx(expected, abs=1e-5)
    assert (answer.calibrated_for, answer.plausible, answer.sat_out) == (None, None, [])
    assert not old.bundle.card["checks_input"]


def test_a_stored_card_of_a_papers_protocol_loses_its_scores(demo, tmp_path):
    def leaky(index):
        as_format_1(index)
        index["card"]["protocol"] = "paper"

    assert "slice" not in load_bundle(edited_bundle(demo[0] / "model", tmp_path / "m", leaky)).card


def resealed(old, new):
    """An edit by someone who also renews the checksum."""
    return lambda index: json.dumps(with_checksum(json.loads(index.replace(old, new)))).encode()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("bundle.json", lambda b: b.replace(b'version": 4', b'version": 5'), "Upgrade"),
        ("bundle.json", lambda b: b[:200], "damaged"),
        ("bundle.json", resealed(b'"file": "', b'"file": "../'), "damaged"),
        ("bundle.json", resealed(b'"voters": [', b'"voters": [7,'), "other members"),
        ("bundle.json", resealed(b'"file": "', b'"file": "x'), "missing"),
        ("bundle.json", resealed(b'"width": 176', b'"width": 96'), "do not fit"),
        ("small-cnn-fold-3.safetensors", lambda b: b[:-4] + b"junk", "checksum"),
        ("input-check.safetensors", lambda b: b[:-4], "checksum"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(demo, tmp_path, name, damage, cause):
    model = shutil.copytree(demo[0] / "model", tmp_path / "copy")
    (model / name).write_bytes(damage((model / name).read_bytes()))
    with pytest.raises(UserError, match=cause):
        Predictor(load_bundle(model))


def test_weights_that_answer_nan_and_an_unreadable_check_are_refused(predictor):
    network = build_network(chosen := quick("cnn32"), 2)
    for check, cause in ((b"junk", "input check"), (predictor.bundle.input_check, "NaN")):
        weights = serialize({key: t * np.nan for key, t in network.state_dict().items()})
        with pytest.raises(UserError, match=cause):
            Predictor(make_bundle(["a", "b"], {chosen: [weights]}, {}, None, check, b""))


def test_a_bundle_on_s3(demo, subject, predictor, s3):
    url = upload(s3, demo[0] / "model", "a run/model")
    assert load_bundle(url + "/") == load_bundle("s3://bucket/a run") == predictor.bundle
    answer = json.loads(ad_ray("predict", url, subject[0], "--json").stdout)
    assert answer["model"] == predictor.bundle.id
    for wrong, cause in [("s3://bucket/b run", "not a model"), ("s3://none/run", "no bucket none")]:
        with pytest.raises(UserError, match=cause):
            load_bundle(wrong)
