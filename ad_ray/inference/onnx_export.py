"""ONNX graphs for a bundle's members, made and checked against PyTorch when it is deployed."""

import logging
import warnings

import numpy as np
import onnx
import torch
from onnx.external_data_helper import set_external_data
from scipy.special import softmax
from torch import Tensor, nn

from ad_ray.data.phantoms import phantom_head
from ad_ray.inference.bundle import Bundle
from ad_ray.inference.onnx_member import Graph, Graphs, OnnxMember
from ad_ray.inference.torch_member import TorchMember
from ad_ray.models.inputs import to_input
from ad_ray.preprocessing.steps import preprocess
from ad_ray.recipes.schema import Recipe

_TOLERANCE = 1e-4
_log = logging.getLogger(__name__)


class _Part(nn.Module):
    def __init__(self, network: nn.Module, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, stored: Tensor) -> Tensor:
        return self.network.get_submodule(self.name)(to_input(stored))


def export_graphs(bundle: Bundle) -> dict[Recipe, Graphs]:
    """Export each member. One that ONNX cannot reproduce is left out, for PyTorch to run."""
    exported = {}
    slices = phantom_head("MildDemented", 3, np.random.default_rng(0))
    for member in bundle.index.members:
        recipe, weights = member.recipe, bundle.weights(member)
        reference = TorchMember(recipe, len(bundle.index.classes), weights)
        probe = np.stack([preprocess(image, recipe.preprocessing) for image in slices])
        try:
            graphs = _export_member(reference, torch.from_numpy(probe[:2]))
            ours, theirs = OnnxMember(graphs, weights, threads=1)(probe), reference(probe)
            if not bundle.index.regression:  # The softmax of its one output is always 1.
                ours, theirs = softmax(ours, 2), softmax(theirs, 2)
            np.testing.assert_allclose(ours, theirs, 0, _TOLERANCE)
        except Exception:  # timm has a thousand networks, and the exporter many kinds of error.
            _log.warning("ONNX cannot reproduce %s; PyTorch runs it.", recipe.name, exc_info=True)
        else:
            exported[recipe] = graphs
    return exported


@torch.no_grad()
def _export_member(member: TorchMember, images: Tensor) -> Graphs:
    network = member.networks[0]
    if not member.shares_features:
        return Graphs(None, _export(_Part(network, ""), images))
    features = _Part(network, "features")
    return Graphs(_export(features, images), _export(_Part(network, "head"), features(images)))


def _export(part: _Part, example: Tensor) -> Graph:
    with warnings.catch_warnings(action="ignore"):
        # Optimising would fold this fold's weights into the graph; ONNX Runtime does it later.
        program = torch.onnx.export(
            part.eval(),
            (example,),
            input_names=["input"],
            dynamic_shapes=({0: "slices"},),
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model, stored = program.model_proto, part.state_dict()
    weights = [tensor for tensor in model.graph.initializer if tensor.name in stored]
    for tensor in weights:
        set_external_data(tensor, "weights")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.ClearField("raw_data")
    names = {tensor.name: tensor.name.removeprefix("network.") for tensor in weights}
    return Graph(model.SerializeToString(), names)
