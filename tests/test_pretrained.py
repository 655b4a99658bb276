"""Imported weights against torchvision's own networks."""

import functools
import hashlib
import http.server
import pickle
import re
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict
from helpers import OPTIMISED, assert_trees_close, need_module

from consign_jax import S3D, ResNet18, UserError, import_resnet18, import_s3d
from consign_jax.config_file import resolve_config
from consign_jax.files.downloads import Download
from consign_jax.ops.forms import forms_for
from consign_jax.training.start import starting_point

in_each_mode_and_form = pytest.mark.parametrize(
    ("train", "platform"),
    [
        pytest.param(train, platform, id=f"{'batch' if train else 'stored'} statistics, {platform}", marks=marks)
        for train in (False, True)
        for platform, marks in (("cpu", ()), ("gpu", pytest.mark.long))
    ],
)


@pytest.fixture(scope="module")
def torch():
    return need_module("torch")


def trained_looking(torch, network, example):
    """Gives every norm scales of either sign, a bias, and statistics near those of its input."""
    for module in network.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 0.9
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            module.weight.data[::5] *= -1
            torch.nn.init.normal_(module.bias, 0.3, 0.3)
    with torch.no_grad():
        example(network.train())
    return network.eval()


@pytest.fixture(scope="module")
def s3d(torch, tmp_path_factory):
    """torchvision's network and the file of its weights."""
    torch.manual_seed(0)
    network = need_module("torchvision").models.video.s3d()
    trained_looking(torch, network, lambda net: net.features(torch.randn(2, 3, 8, 64, 64)))
    file = tmp_path_factory.mktemp("weights") / "s3d.pth"
    torch.save(network.state_dict(), file)
    return network, file


def compare(torch, network, theirs, module, import_weights, folder, train, platform):
    """Compares outputs, and gradients by importing torch's as if they were weights.

    Both run in float64: in float32 a ReLU near zero falls on either side, and moves a whole gradient.
    """
    torch.save(network.state_dict(), folder / "weights.pth")
    variables = import_weights(folder / "weights.pth")
    video = np.random.default_rng(0).normal(size=(2, 8, 40, 36, 3))
    network = network.double().train(train)
    tensor = torch.tensor(video, requires_grad=True)
    expected = theirs(network, tensor)
    cotangent = np.random.default_rng(1).normal(size=expected.shape)
    expected.backward(torch.tensor(cotangent))
    gradients = {name: x.grad for name, x in network.named_parameters() if x.grad is not None}
    torch.save(network.state_dict() | gradients, folder / "gradients.pth")

    def loss(params, x):
        output, _ = module.apply({**variables, "params": params}, x, train=train, mutable="batch_stats")
        output = jax.tree.leaves(output)[-1]
        return jnp.vdot(output, cotangent), output

    with jax.enable_x64(), forms_for(platform):
        params = jax.tree.map(np.float64, variables["params"])
        found, output = jax.device_get(
            jax.jit(jax.grad(loss, (0, 1), has_aux=True), compiler_options=OPTIMISED if platform == "gpu" else None)(
                params, video
            )
        )
    assert_trees_close(output, expected.detach().numpy(), 1e-4)
    assert_trees_close(found, (import_weights(folder / "gradients.pth")["params"], tensor.grad.numpy()), 1e-4)


@in_each_mode_and_form
def test_s3d_equals_torchvisions_forward_and_backward(torch, s3d, tmp_path, train, platform):
    def theirs(network, video):
        return network.features[:13](video.permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1)

    compare(
        torch,
        pickle.loads(pickle.dumps(s3d[0])),
        theirs,
        S3D(),
        lambda file: import_s3d(file)[0],
        tmp_path,
        train,
        platform,
    )


@in_each_mode_and_form
def test_resnet_equals_torchvisions_forward_and_backward(torch, tmp_path, train, platform):
    def theirs(network, video):
        maps = torch.nn.Sequential(*list(network.children())[:-2])(video.flatten(0, 1).permute(0, 3, 1, 2))
        return maps.permute(0, 2, 3, 1).unflatten(0, video.shape[:2])

    torch.manual_seed(0)
    network = trained_looking(
        torch, need_module("torchvision").models.resnet18(), lambda net: net(torch.randn(8, 3, 64, 64))
    )
    safetensors.numpy.save_file({k: x.numpy() for k, x in network.state_dict().items()}, tmp_path / "a.safetensors")
    compare(torch, network, theirs, ResNet18(), import_resnet18, tmp_path, train, platform)
    assert_trees_close(import_resnet18(tmp_path / "a.safetensors"), import_resnet18(tmp_path / "weights.pth"), 0)


def kylemin_name(name):
    module, rest = re.fullmatch(r"(features\.\d+(?:\.branch0|\.branch\d\.\d)?|classifier)\.(.*)", name).groups()
    *numbers, leaf = rest.split(".")
    if module == "classifier":
        return f"module.fc.0.{leaf}"
    layer = ("conv", "bn")[int(numbers[-1])] + (("_s", "_t")[int(numbers[0])] if len(numbers) == 2 else "")
    return f"module.{module.replace('features', 'base').replace('branch0', 'branch0.0')}.{layer}.{leaf}"


def test_kylemins_names_give_the_same_weights_and_their_own_pixel_range(torch, s3d, tmp_path):
    assert kylemin_name("features.5.branch1.1.1.0.weight") == "module.base.5.branch1.1.conv_t.weight"
    renamed = {kylemin_name(name): value for name, value in s3d[0].state_dict().items()}
    torch.save(renamed, tmp_path / "S3D_kinetics400.pt", _use_new_zipfile_serialization=False)
    variables, pixels = import_s3d(tmp_path / "S3D_kinetics400.pt")
    assert_trees_close(variables, import_s3d(s3d[1])[0], 0)
    assert pixels["pixel_mean"].tolist() == pixels["pixel_std"].tolist() == [0.5] * 3


def test_weights_that_do_not_match_are_all_named(torch, s3d, tmp_path):
    state = s3d[0].state_dict()
    del state["features.8.branch0.1.running_var"]
    state["features.2.0.weight"], state["features.2.0.bias"] = torch.zeros(64, 32, 1, 1, 1), torch.zeros(64)
    torch.save(state, tmp_path / "a.pth")
    with pytest.raises(UserError) as caught:
        import_s3d(tmp_path / "a.pth")
    for fault in ("8.branch0.1.running_var is missing", "2.0.weight has shape", "2.0.bias has no place"):
        assert fault in str(caught.value)
    with pytest.raises(UserError, match="does not hold ResNet18 weights"):
        import_resnet18(s3d[1])


def test_a_config_starts_both_streams_from_the_file_or_says_why_not(s3d):
    _, start = starting_point(resolve_config("phoenix14t", {"weights.s3d": str(s3d[1])}))
    for (collection, *rest), value in flatten_dict(import_s3d(s3d[1])[0]).items():
        assert np.array_equal(start.variables[collection, "rgb_front_end", "s3d", *rest], value)
        assert ((collection, "heatmap_front_end", "s3d", *rest) in start.variables) != (rest[:2] == ["block1", "space"])
    with pytest.raises(UserError, match=r"weights\.s3d=None"):
        starting_point(resolve_config("phoenix14t", {"model.s3d_width": "0.5"}))
    with pytest.raises(UserError, match="There is no weights file"):
        starting_point(resolve_config("phoenix14t", {"weights.s3d": "absent.pth"}))


def test_a_download_is_checked_kept_and_never_silently_absent(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served").write_bytes(b"weights")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        good = Download(
            "a", f"http://127.0.0.1:{server.server_port}/served", hashlib.sha256(b"weights").hexdigest()[:8]
        )
        try:
            with pytest.raises(UserError, match=r"wrong checksum.*--flag"):
                good._replace(sha256="00000000").fetch(tmp_path, "--flag")
            with pytest.raises(UserError, match=r"could not be downloaded.*--flag"):
                good._replace(url=good.url + "-not").fetch(tmp_path, "--flag")
            assert list((tmp_path / "downloads").iterdir()) == []
            assert good.fetch(tmp_path, "--flag").read_bytes() == b"weights"
            (tmp_path / "served").unlink()
            assert good.fetch(tmp_path, "--flag").read_bytes() == b"weights"
        finally:
            server.shutdown()
