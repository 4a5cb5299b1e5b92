"""Pretrained networks. These download MobileNetV2's weights once."""

import shutil

import numpy as np
import pytest
import torch
from helpers import ad_ray, recipe, refusal
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from training_helpers import IMAGES, PRETRAINED, job_for, quick, size, train

from ad_ray.data.containers.hub import configure_hub
from ad_ray.errors import UserError
from ad_ray.inference.torch_member import restore_network
from ad_ray.models.backbones import Branch
from ad_ray.models.inputs import to_input
from ad_ray.models.pretrained import Pretrained
from ad_ray.models.registry import build_network
from ad_ray.training.cross_validation import cross_validate
from ad_ray.training.recipe_check import check_recipe

MOBILENET = "mobilenetv2_100.ra_in1k"


@pytest.fixture(scope="module")
def hub_file():
    configure_hub()
    return hf_hub_download(f"timm/{MOBILENET}", "model.safetensors")


def backbone_of(result):
    prefix = "features.0.backbone."
    return {k.removeprefix(prefix): t for k, t in result.weights.items() if k.startswith(prefix)}


@pytest.mark.parametrize("changes", [(), ("augment=true", "refresh_batch_norm=true")])
def test_a_frozen_backbone_keeps_the_hubs_weights_and_statistics(changes, hub_file, tmp_path):
    (result,) = train(quick("bio-ad", "epochs=1", *changes), tmp_path)
    ours, theirs = backbone_of(result), load_file(hub_file)
    assert len(ours) > 300
    torch.testing.assert_close(ours, {key: theirs[key] for key in ours}, rtol=0, atol=0)


def test_a_fine_tuned_backbone_starts_from_them_and_moves(hub_file, tmp_path):
    (result,) = train(quick("bio-ad", "epochs=1", "frozen=false"), tmp_path)
    moved = backbone_of(result)["conv_stem.weight"] - load_file(hub_file)["conv_stem.weight"]
    assert 0 < moved.abs().max() < 0.01


def test_a_frozen_backbone_sees_each_image_once(tmp_path, monkeypatch):
    chosen, seen, forward = quick("bio-ad", "epochs=3", "imbalance=none"), [], Branch.forward
    monkeypatch.setattr(
        Branch, "forward", lambda self, x: seen.append(int(x.any()) * len(x)) or forward(self, x)
    )
    job = job_for(chosen, tmp_path, folds=(0, 1, 2))
    cross_validate([job], torch.device("cpu"), lambda *_: None)
    assert sum(seen) == len(IMAGES)


def test_the_whole_network_gives_the_logits_of_its_head_on_stored_features(tmp_path):
    chosen = quick("bio-ad", "epochs=1")
    job = job_for(chosen, tmp_path)
    (result,) = train(chosen, tmp_path)
    inputs = to_input(torch.from_numpy(job.images[job.splits[0].test]))
    logits = restore_network(chosen, 2, result.weights)(inputs)
    torch.testing.assert_close(logits, result.logits, rtol=0, atol=1e-4)


def test_weights_from_a_folder(hub_file, tmp_path):
    chosen, file = recipe("bio-ad"), tmp_path / f"{MOBILENET}.safetensors"
    with pytest.raises(UserError, match=f"{file.name} is missing"):
        Pretrained(tmp_path).of(chosen)
    file.write_text("<html>Please log in</html>")
    with pytest.raises(UserError, match="Cannot load pretrained"):
        Pretrained(tmp_path).of(chosen)
    shutil.copy(hub_file, file)
    np.testing.assert_equal(Pretrained(tmp_path).of(chosen), PRETRAINED.of(chosen))

    save_file({k: t for k, t in load_file(hub_file).items() if k != "conv_head.weight"}, file)
    with pytest.raises(UserError, match="lacks some"):
        Pretrained(tmp_path).of(chosen)


def test_weights_that_cannot_be_had_stop_the_command(phantoms, tmp_path):
    offline = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    command = "train", phantoms[0], "--recipe=resnet18", "--out", tmp_path / "out"
    result = ad_ray(*command, check=False, env=offline)
    assert result.returncode == 1 and "Cannot load pretrained resnet18" in result.stderr
    assert "Traceback" not in result.stderr and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "name", ["convnext_atto", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"]
)
def test_other_timm_names_are_recipes(name):
    chosen = recipe(name, *size(64, 96))
    check_recipe(chosen)
    assert build_network(chosen, 3)(torch.rand(2, 1, 64, 96)).shape == (2, 3)


def test_a_command_that_loaded_timm_ends_with_its_own_message(tmp_path):
    error = refusal("train", tmp_path, "--recipe=no-such-network", "--out", tmp_path / "out")
    assert error.startswith("Error: There is no recipe") and len(error.splitlines()) == 1
