"""What is asked of a GPU, seen without one: PyTorch's answers about the hardware are faked."""

from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from cliptune.adaptation.device_views import ViewPlan
from cliptune.adaptation.views import ViewMaker
from cliptune.backbone import ImageModel, Precision
from cliptune.backbone.open_clip_format import untrained
from cliptune.backbone.precision import to_device
from cliptune.errors import CliptuneError
from cliptune.ranks import own_device
from runs import toy_trainer


@pytest.fixture
def machine(monkeypatch):
    def with_hardware(gpus=0, mps=False, **environment):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))

    return with_hardware


@pytest.mark.parametrize(
    ("hardware", "use_cuda", "asked", "device"),
    [
        ({"mps": True}, True, "auto", "cpu"),
        ({"mps": True}, True, "mps", "mps"),
        ({"gpus": 2}, True, "auto", "cuda:0"),
        ({"gpus": 2}, False, "auto", "cpu"),
        ({"gpus": 2}, True, "cpu", "cpu"),
        ({"gpus": 2}, False, "cuda:1", "cuda:1"),
        ({"gpus": 2, "WORLD_SIZE": 2, "LOCAL_RANK": 1}, True, "cuda", "cuda:1"),
    ],
)
def test_the_device(machine, hardware, use_cuda, asked, device):
    machine(**hardware)
    assert str(own_device(use_cuda, asked)) == device


@pytest.mark.parametrize(
    ("hardware", "asked", "message"),
    [
        ({}, "cuda", "no CUDA GPU"),
        ({}, "mps", "no Apple GPU"),
        ({"gpus": 2}, "cuda:2", "last GPU here is cuda:1"),
        ({"gpus": 2}, "cuda:-1", "Unknown device"),
        ({"gpus": 2, "WORLD_SIZE": 2}, "cuda:0", "cannot share"),
        ({"gpus": 1, "WORLD_SIZE": 2, "LOCAL_RANK": 1}, "auto", "more processes than"),
    ],
)
def test_a_device_that_cannot_be_had_is_never_replaced_silently(machine, hardware, asked, message):
    machine(**hardware)
    with pytest.raises(CliptuneError, match=message):
        own_device(asked=asked)


@pytest.mark.slow
def test_a_trainer_takes_the_config_key_which_is_no_part_of_its_run(machine):
    machine()
    with pytest.raises(CliptuneError, match="no CUDA GPU"):
        toy_trainer("ZeroshotCLIP", "DEVICE", "cuda")
    assert "DEVICE" not in toy_trainer("ZeroshotCLIP", "DEVICE", "cpu").identity()


def test_only_cuda_is_not_waited_for_and_no_view_needs_border_padding(toy):
    asked = []

    class Listener(TorchFunctionMode):
        def __torch_function__(self, function, _types, arguments=(), settings=None):
            asked.extend(item for item in (settings or {}).items() if type(item[1]) in (bool, str))
            return function(*arguments, **settings or {})

    maker = ViewMaker(toy.preprocess, 3, True, 1)
    with Listener():
        (views,) = ViewPlan(maker, Image.new("RGB", (40, 40)), torch.device("cpu")).render()
        toy.normalize(views)
    assert ("non_blocking", False) in asked and ("non_blocking", True) not in asked
    assert {value for name, value in asked if name == "padding_mode"} == {"zeros"}
    tensor = SimpleNamespace(to=lambda _, non_blocking: non_blocking)
    assert [to_device(tensor, torch.device(kind)) for kind in ("cuda", "mps")] == [True, False]


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="an older PyTorch")
@pytest.mark.parametrize("own", ["tf32", "ieee"])
def test_fp32_is_not_tf32_whatever_the_program_has_set(own):
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, own
    try:
        with Precision("cuda:0").full_fp32():
            assert torch.backends.cudnn.enabled and convolutions.fp32_precision == "ieee"
        assert convolutions.fp32_precision == own
    finally:
        convolutions.fp32_precision = before


def test_an_older_pytorch_gets_its_own_flag(monkeypatch):
    monkeypatch.setattr(torch.backends, "cudnn", cudnn := SimpleNamespace(allow_tf32=True))
    with Precision("cuda:0").full_fp32():
        assert cudnn.allow_tf32 is False
    assert cudnn.allow_tf32 is True


@pytest.mark.parametrize("architecture", ["RN50", "ViT-B-16"])
def test_with_gradients_a_gpu_takes_as_many_images_as_fit(architecture, toy, monkeypatch):
    with torch.device("meta"):
        tower = untrained(architecture, device="meta").visual.eval()
        images, kept = torch.empty(200, 3, 224, 224), []
    model = ImageModel(architecture, tower, toy.preprocess, Precision("meta"))
    tower.requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        tower(images)
    weights = {weight.untyped_storage() for weight in tower.parameters()}
    each = sum(map(len, {tensor.untyped_storage() for tensor in kept} - weights)) / len(images)

    sizes, model.device = [], torch.device("cuda")
    model.encode_together = lambda part, *_: sizes.append(len(part)) or part.new_zeros(len(part))
    for memory in (8e9, 80e9):
        gpu = SimpleNamespace(total_memory=memory)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, gpu=gpu: gpu)
        model.encode_images(images)
        assert memory / 10 < max(sizes) * each < memory / 4
