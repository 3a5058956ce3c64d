"""The products that go through oneDNN on AMD's processors, held to PyTorch's own on any."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.backbone import linear as products
from cliptune.backbone import load_clip
from cliptune.prompts.encoder import text_encoder
from cliptune.prompts.layout import context_prompts

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
decide = products.prefers_onednn.__wrapped__


@pytest.fixture(scope="module", autouse=True)
def through_onednn():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "prefers_onednn", lambda: True)
        patch.setattr(products, "MIN_MULTIPLICATIONS", 1)
        yield


def operations_of(work):
    with torch.autograd.profiler.profile() as profile:
        work()
    return [event.name for event in profile.function_events]


def laid_out(way, *shape):
    if way == "transposed":
        return torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    if way == "strided":
        return torch.randn(*shape, 2)[..., 0]
    return torch.randn(shape[-1]).expand(shape) if way == "expanded" else torch.randn(shape)


SIZES = st.integers(1, 40)
WAYS = st.sampled_from(["plain", "transposed", "strided", "expanded"])


@given(st.lists(st.integers(1, 5), max_size=3), SIZES, SIZES, WAYS, WAYS, WAYS | st.none())
def test_values_and_two_derivatives_are_pytorchs(rows, inputs, outputs, of_x, of_weight, of_bias):
    torch.manual_seed(0)
    x = laid_out(of_x, *rows, inputs).requires_grad_()
    weight, bias = laid_out(of_weight, outputs, inputs) / 8, of_bias and laid_out(of_bias, outputs)

    def derivatives(linear):
        values = linear(x, weight, bias).mul_(0.5)
        (first,) = torch.autograd.grad(values.sin().sum(), x, create_graph=True)
        return values, first, *torch.autograd.grad(first.square().sum(), x)

    assert_close(derivatives(products.linear), derivatives(F.linear), atol=1e-4, rtol=1e-4)


def test_both_passes_use_it_and_only_the_weight_is_kept():
    x, weight, kept = torch.randn(3, 8, requires_grad=True), torch.randn(5, 8), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t):
        operations = operations_of(lambda: products.linear(x, weight).sum().backward())
    assert operations.count("mkldnn::_linear_pointwise") == 2 and kept == [weight.shape]


@pytest.mark.parametrize("tuned", [0, 1])
def test_a_weight_or_bias_that_is_tuned_gets_its_gradient(tuned):
    x, layer = torch.ones(3, 8), [torch.randn(5, 8), torch.randn(5)]
    layer[tuned].requires_grad_()
    products.linear(x, *layer).sum().backward()
    assert layer[tuned].grad.eq(3).all()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_bf16_graphs_and_pytorchs_switch_keep_the_usual_product(monkeypatch):
    layer = torch.nn.Linear(8, 5).requires_grad_(False)
    layer.forward = lambda x: products.linear(x, layer.weight, layer.bias)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(torch.ones(3, 8)).dtype == torch.bfloat16
    assert "mkldnn" not in str(torch.export.export(layer, (torch.ones(3, 8),)).graph)
    assert "aten::linear" in str(torch.jit.trace(layer.forward, torch.ones(3, 8)).graph)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert "aten::linear" in operations_of(lambda: layer(torch.ones(3, 8)))


def test_both_towers_equal_open_clips(tiny_vit):
    images = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))

    def logits_and_gradient(fast):
        clip = load_clip(str(tiny_vit), fast=fast)
        encode = text_encoder(clip, context_prompts(clip, ["ant", "sea lion"], 4, "end", False))
        context = clip.text.embed([5, 6, 7, 8])[None].clone().requires_grad_()
        logits = clip.encode_images(images) @ encode(context).mT
        return logits, *torch.autograd.grad(logits.sum(), context)

    assert "mkldnn::_linear_pointwise" in operations_of(lambda: logits_and_gradient(True))
    assert_close(logits_and_gradient(True), logits_and_gradient(False), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "capability", "expected"),
    [
        ("AMD EPYC 9655", "AVX512", True),
        ("AMD EPYC 7763", "AVX2", False),
        ("Intel(R) Xeon(R) Platinum", "AVX512", False),
    ],
)
def test_the_processor_decides(name, capability, expected, monkeypatch):
    monkeypatch.setattr(products, "processor_name", lambda: name)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert decide() is expected


@pytest.mark.parametrize(
    "operators",
    [
        {},
        {"_linear_pointwise": lambda x, weight: x @ weight.T},
        {"_linear_pointwise": lambda x, weight, *_: x @ weight.T},
    ],
    ids=["gone", "other arguments", "another result"],
)
def test_without_pytorchs_private_operator_the_usual_product_serves(operators, monkeypatch):
    monkeypatch.setattr(products, "processor_name", lambda: "AMD")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    monkeypatch.setattr(products, "prefers_onednn", decide)
    x, weight, bias = torch.randn(3, 8), torch.randn(5, 8), torch.randn(5)
    assert torch.equal(products.linear(x, weight, bias), F.linear(x, weight, bias))
