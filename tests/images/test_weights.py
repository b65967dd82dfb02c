import numpy as np
import pytest
from flax import nnx

from jgraph import InputError
from jgraph.images.resnet import ResNet
from jgraph.images.weights import assign_weights, read_weights
from tests.images.support import logits, random_weights
from tests.support import assert_close, normal


@pytest.mark.parametrize(("family", "norm"), [("resnet18", "group"), ("wideresnet50-2", "batch")])
def test_stored_weights_give_the_logits_of_a_numpy_network(family, norm):
    weights, x = random_weights(family, 4, 3, norm), np.asarray(normal(0, 2, 45, 45, 3))
    assign_weights(model := ResNet(family, None, 4, 3, norm=norm, rngs=nnx.Rngs(0)), weights)
    model.eval()
    found = nnx.jit(lambda model: model(x, np.ones(2, bool)))(model)
    assert_close(found, logits(family, weights, x), 1e-4)


def test_only_the_head_may_differ():
    model = ResNet("resnet18", None, 4, 3, norm="group", rngs=nnx.Rngs(0))
    weights, head = random_weights("resnet18", 4, 5, "group"), model.head.kernel[...]
    for changes, message in [
        ({"layer1.2.conv1.weight": np.ones(1)}, r"have layer1\.2\.conv1\.weight, which it lacks"),
        ({"layer2.1.bn2.bias": np.ones(4)}, r"layer2\.1\.bn2\.bias is \[4\], and not \[8\]"),
        ({"bn1.bias": np.full(4, np.nan)}, r"bn1\.bias is not finite"),
    ]:
        with pytest.raises(InputError, match=message):
            assign_weights(model, weights | changes)
    with pytest.raises(InputError, match=r"lack conv1\.weight"):
        assign_weights(model, {})
    with pytest.warns(UserWarning, match="trained with BatchNorm"):
        assign_weights(model, random_weights("resnet18", 4, 5))
    assert np.array_equal(model.head.kernel[...], head)


def test_files_are_read_in_any_precision_and_wrong_ones_are_named(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    stored = {"module.bn1.bias": np.arange(3).astype("bfloat16")}
    safetensors.save_file(stored, tmp_path / "model.safetensors")
    assert read_weights(str(tmp_path))["bn1.bias"].tolist() == [0, 1, 2]
    for name, message in ("a.pth", "pickles are not read"), ("a.safetensors", "cannot be read"):
        with pytest.raises(InputError, match="is no file, no folder"):
            read_weights(str(tmp_path / name))
        (tmp_path / name).write_text("x")
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            read_weights(str(tmp_path / name))
