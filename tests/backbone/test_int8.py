"""Products in int8, held to those in fp32."""

import csv
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from cliptune import Classifier
from cliptune.backbone import Precision, int8, load_clip
from cliptune.backbone.linear import linear
from cliptune.prompts import template_features

pytestmark = pytest.mark.skipif(not int8.weight_steps(), reason="no int8 on this processor")
INT8 = Precision(name="int8")


def error(ours, exact):
    return float((ours - exact).norm() / exact.norm())


@given(st.sampled_from([24, 29, 64, 96]), st.booleans(), st.integers(0, 99))
def test_a_product_is_rounded_but_near(width, has_bias, seed):
    torch.manual_seed(seed)
    x, weight = torch.randn(3, 5, width), torch.randn(40, width)
    bias = torch.randn(40) if has_bias else None
    with int8.in_int8():
        ours = linear(x, weight, bias)
    assert 1e-4 < error(ours, F.linear(x, weight, bias)) < 0.02


def test_a_huge_channel_or_token_does_not_round_the_others_away():
    torch.manual_seed(0)
    x, weight = torch.randn(50, 64), torch.randn(40, 64)
    x[:, 3] += 100
    x[0] *= 1e4
    x[1] = 0
    weight[:, 3] = 0
    with int8.in_int8():
        ours = linear(x, weight)
    assert error(ours[2:], F.linear(x, weight)[2:]) < 0.2
    assert not ours[1].any()


def test_an_edited_weight_is_packed_again_and_gradients_stay_exact():
    x, weight = torch.randn(4, 32), torch.randn(8, 32)
    with int8.in_int8():
        before = linear(x, weight)
        torch.testing.assert_close(linear(x, weight.neg_()), -before)
        linear(x.requires_grad_(), weight).sum().backward()
    torch.testing.assert_close(x.grad, weight.sum(0).expand(4, -1))


@pytest.mark.slow
def test_a_processor_without_vnni_does_not_overflow():
    code = """
import torch
from cliptune.backbone import int8
x, weight = torch.zeros(64, 64), torch.zeros(64, 64)
x[:, ::32] = weight[:, ::32] = 1  # Once turned, every byte is the largest.
print(int8.int8_linear(x, weight, None).mean().item())"""
    without = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=without)
    assert float(printed) == pytest.approx(2, abs=1e-4)


def test_a_picture_is_alike_in_any_batch_and_words_stay_exact(tiny_vit):
    exact, rounded = (load_clip(str(tiny_vit), one) for one in (Precision(), INT8))
    torch.manual_seed(0)
    pixels = [*torch.randint(256, (8, 3, *exact.preprocess.size)), torch.zeros(3, 32, 32)]
    together = rounded.encode_pixels(pixels)
    assert 1e-4 < error(together, exact.encode_pixels(pixels)) < 0.05
    alone = torch.cat([rounded.encode_pixels([one]) for one in pixels])
    torch.testing.assert_close(alone, together)
    words = (template_features(one, ["a {}"], [("cat",), ("dog",)]) for one in (exact, rounded))
    assert torch.equal(*words)


def test_where_int8_cannot_serve_it_says_so(caplog, monkeypatch):
    load_clip("toy", INT8)
    assert "stays in fp32" in caplog.text
    monkeypatch.setattr("cliptune.backbone.precision.weight_steps", lambda: 0)
    assert Precision.choose("int8", torch.device("cpu")) == Precision()
    assert Precision.choose("int8", torch.device("cuda")).name == "fp16"


def test_a_classifier_keeps_its_precision(cli, own_folder, tiny_vit, tmp_path):
    pictures, flags = own_folder["root"], ("--backbone", tiny_vit, "--precision", "INT8")
    mine = tmp_path / "fitted"
    assert cli("fit", pictures, *flags, "--output", mine).code == 0

    def familiarity(*more):
        (output := tmp_path / "answers.csv").unlink(missing_ok=True)
        assert cli("predict", pictures, "--classifier", mine, "--output", output, *more).code == 0
        rows = csv.DictReader(output.read_text().splitlines())
        return [float(row["familiarity"]) for row in rows]

    kept, exact = familiarity(), familiarity("--precision", "fp32")
    assert kept == familiarity("--precision", "int8") != exact
    assert kept == pytest.approx(exact, abs=0.02)
    found = Classifier.load(mine).predict(sorted(tmp_path.glob("mine/*/*")))
    assert [one.familiarity for one in found] == pytest.approx(kept, abs=2e-6)
    searches = [cli("search", pictures, "a star", *flags[:at], "--format", "csv") for at in (2, 4)]
    assert searches[0].out != searches[1].out
    assert cli("suggest", pictures, *flags, "--output", tmp_path / "labels.csv").code == 0
