"""Models in transformers' format against transformers' own code."""

import json
import shutil

import numpy as np
import open_clip
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.adaptation import Views, most_confident
from cliptune.backbone import load_clip, transformers_format
from cliptune.backbone.preprocessing import centre_pixels
from cliptune.engine import TRAINER_REGISTRY
from cliptune.errors import CliptuneError
from cliptune.prompts import memory
from cliptune.prompts.encoder import UnsharedEncoder
from cliptune.prompts.layout import context_prompts
from cliptune.prompts.learner import PromptLearner, initial_context
from cliptune.prompts.templates import template_features
from runs import BRIEF, aligned_start, run_toy, toy_trainer, write_bongard_tasks
from transformers_models import TEXT, VISION, save_tiny

NAMES = ["cat", "Sea Lion", "crème"]
KINDS = ("clip", "siglip")
REAL = "google/siglip-base-patch16-224"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in KINDS}
    return {kind: (folder, *save_tiny(kind, folder)) for kind, folder in folders.items()}


@pytest.fixture(scope="module")
def siglip(saved):
    return load_clip(saved["siglip"][0])


def pictures():
    rng = np.random.default_rng(0)
    shapes = ((50, 71, 3), (64, 40, 3), (20, 20, 3))
    return [Image.fromarray(rng.integers(0, 256, shape, np.uint8)) for shape in shapes]


@torch.no_grad()
def theirs_and_ours(clip, model, tokenizer, processor, images):
    texts = [f"a photo of a {name}." for name in NAMES]
    if model.config.model_type == "siglip":
        texts = [text.lower() for text in texts]
    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")
    output = model(tokens["input_ids"], processor(images, return_tensors="pt")["pixel_values"])

    pixels = [centre_pixels(image, clip.preprocess) for image in images]
    features = F.normalize(clip.encode_pixels(pixels))
    classes = template_features(clip, ["a photo of a {}."], NAMES)
    from_parts = PromptLearner(clip, NAMES, initial_context(clip, 4, "a photo of a"))()[0]
    return (
        (output.image_embeds, output.text_embeds, output.text_embeds, output.logits_per_image),
        (features, classes, from_parts, clip.logits(features, classes)),
    )


def assert_same(clip, *parts):
    assert_close(*theirs_and_ours(clip, *parts, pictures()), atol=1e-4, rtol=0)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_features_and_logits_equal_transformers(saved, kind, fast):
    folder, *parts = saved[kind]
    clip = load_clip(folder, fast=fast)
    assert (clip.text.is_causal, clip.text.is_bidirectional) == (kind == "clip", kind == "siglip")
    assert_same(clip, *parts)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda model: model, torch.nn.DataParallel, torch.compile])
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_in_hand_is_copied(saved, kind, wrap):
    folder, *parts = saved[kind]
    held = transformers.AutoModel.from_pretrained(folder).train()
    clip = load_clip(wrap(held))
    assert held.training and all(parameter.requires_grad for parameter in held.parameters())
    for parameter in held.parameters():
        parameter.data.zero_()
    assert_same(clip, *parts)


def test_a_hub_name_fetches_one_format_and_no_foreign_weights(saved, tmp_path, monkeypatch):
    folder, *parts = saved["siglip"]
    asked = []

    def download(name, allow_patterns, **_):
        asked.extend(allow_patterns)
        return folder if name == "org/siglip" else tmp_path

    monkeypatch.setattr("cliptune.backbone.hub.snapshot_download", download)
    assert_same(load_clip("org/siglip"), *parts)
    assert not any(pattern.endswith(".bin") for pattern in asked)

    asked.clear()
    with pytest.raises(CliptuneError, match="hf-hub:org/other"):
        load_clip("org/other")
    (tmp_path / "config.json").write_text('{"model_type": "blip"}')
    with pytest.raises(CliptuneError, match="of the type 'blip'"):
        load_clip("org/other")
    assert not any("safetensors" in pattern for pattern in asked)


def test_a_half_of_a_model_is_refused_by_name():
    half = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**VISION))
    with pytest.raises(CliptuneError, match="'clip_vision_model'"):
        load_clip(half)


def test_shards_and_a_trainers_checkpoint(saved, tmp_path):
    folder, model, *rest = saved["clip"]
    weights = shutil.ignore_patterns("*.safetensors")
    sharded, trained = (shutil.copytree(folder, tmp_path / n, ignore=weights) for n in "st")
    model.save_pretrained(sharded, max_shard_size="40KB")
    assert len(list(sharded.glob("*.safetensors"))) > 1
    torch.save({f"module.{k}": v for k, v in model.state_dict().items()}, trained / "tuned.bin")
    torch.save({"lr": 1}, trained / "optimizer.pt")
    for source in (sharded, trained, trained / "tuned.bin"):
        assert_same(load_clip(source), model, *rest)


def test_a_clip_saved_without_its_processor_has_openais(tmp_path):
    text = TEXT | {"vocab_size": 49408, "max_position_embeddings": 77}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=VISION))
    model.eval().save_pretrained(tmp_path)

    def tokenizer(texts, **_):
        return {"input_ids": open_clip.tokenize(texts)}

    processor = transformers.CLIPImageProcessorPil(size=32, crop_size=32)
    for source in (tmp_path, model):
        assert_same(load_clip(source), model, tokenizer, processor)


def test_a_siglip_saved_without_its_processor_gets_advice_that_works(saved, tmp_path):
    _, model, *processor = saved["siglip"]
    model.save_pretrained(tmp_path)
    for part, lacking in zip(processor, ("tokenizer", "image processor"), strict=True):
        with pytest.raises(CliptuneError, match=f"no {lacking}.*save_pretrained"):
            load_clip(tmp_path)
        part.save_pretrained(tmp_path)
    assert_same(load_clip(tmp_path), model, *processor)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 2}, "unexpected keys text_model.encoder.layers.2"),
        ({"num_hidden_layers": 4}, "missing keys text_model.encoder.layers.3"),
        ({"intermediate_size": 30}, "size mismatch"),
        ({"hidden_act": "mish"}, "activation is 'mish'"),
    ],
)
def test_a_config_of_another_model(saved, tmp_path, change, message):
    folder = shutil.copytree(saved["siglip"][0], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] |= change
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(CliptuneError, match=message):
        load_clip(folder)


@given(st.lists(st.sampled_from(["cat", "Sea", "lion", "é", "7"]), min_size=1, max_size=3))
def test_a_prompt_from_parts_has_the_tokens_of_the_whole_sentence(siglip, words):
    name, text = " ".join(words), siglip.text
    for position, sentence in (
        ("end", f"a photo of a {name}."),
        ("middle", f"a photo {name} of a."),
        ("front", f"{name} a photo of a."),
    ):
        context = initial_context(siglip, 4, "a photo of a", position=position)
        (prompt,) = context_prompts(siglip, [name], len(context), position, False)
        rows = [context[~token] if token < 0 else text.embed([token])[0] for token in prompt]
        assert torch.equal(torch.stack(rows), text.embed(text.frame(text.tokenize(sentence))))


@pytest.mark.parametrize("budget", [2**30, 2**19], ids=["kept", "recomputed"])
def test_coops_and_tpts_gradients_equal_the_plain_paths(saved, monkeypatch, budget):
    monkeypatch.setattr(memory, "CPU_GRAPH_BYTES", budget)
    passes, encode = [], UnsharedEncoder._encode
    monkeypatch.setattr(UnsharedEncoder, "_encode", lambda *a: passes.append(1) or encode(*a))
    generator = torch.Generator().manual_seed(0)
    batch = {"img": torch.randn(4, 3, 32, 32, generator=generator), "label": torch.arange(4)}
    views = Views(torch.randn(2, 20, 24, generator=generator))

    def gradients(fast):
        settings = {"backbone": str(saved["siglip"][0])}
        coop, tpt = (toy_trainer(n, "MODEL.FAST_PATH", fast, **settings) for n in ("CoOp", "TPT"))
        coop.epoch = 0
        coop.forward_backward(batch)
        episode = tpt.reset(views)
        episode.step(tpt.loss(episode, most_confident(episode.untuned_logits, 0.1)))
        return coop.prompt_learner.ctx.grad, episode.context.grad

    plain = gradients(False)
    assert not passes
    for ours, theirs in zip(gradients(True), plain, strict=True):
        assert passes and 0 < (ours - theirs).norm() + 1e-12 < 1e-4 * theirs.norm()


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINER_REGISTRY.registered_names())
def test_every_method_on_siglip_equals_its_plain_path(name, saved, tmp_path, sketches):
    flags, settings = {"backbone": str(saved["siglip"][0])}, ("TEST.MAX_SAMPLES", 4)
    if name == "Ensemble":
        run_toy("CoOp", tmp_path / "coop", "TEST.NO_TEST", True, **flags)
        settings += ("TRAINER.ENSEMBLE.MODELS", [tmp_path / "coop"])
    if name == "PromptAlign":
        statistics, start = aligned_start(tmp_path / "maple", flags["backbone"])
        settings, flags = settings + statistics, flags | start
    if TRAINER_REGISTRY.get(name).solves_tasks:
        write_bongard_tasks(tmp_path, {"seen_obj_seen_act": [(sketches[:7], sketches[20:27])]})
        flags |= {"dataset_config_file": "bongard_hoi", "root": str(tmp_path)}
    settings += ("TEST.NO_TEST", True, *BRIEF.get(name, ()))  # The test images are scored below.

    def logits(fast):
        folder = tmp_path / str(fast)
        trainer = toy_trainer(name, *settings, "MODEL.FAST_PATH", fast, folder=folder, **flags)
        trainer.train()
        return torch.cat([scored.logits for scored in trainer.score(trainer.test_items())])

    assert_close(logits(True).softmax(1), logits(False).softmax(1), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_real_siglip_equals_transformers(sketches):
    try:
        folder = transformers_format.fetch_model(REAL)
    except CliptuneError as error:
        pytest.skip(f"the model cannot be fetched: {error}")
    model = transformers.AutoModel.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    images = [Image.open(sketches[0]).resize((300, 200)), Image.open(sketches[-1])]
    theirs, ours = theirs_and_ours(
        load_clip(REAL), model, processor.tokenizer, processor.image_processor, images
    )
    for their_features, our_features in zip(theirs[:3], ours[:3], strict=True):
        assert F.cosine_similarity(their_features, our_features).min() > 1 - 1e-3
    assert_close(ours[3], theirs[3], atol=1e-3 * float(model.logit_scale.detach().exp()), rtol=0)
