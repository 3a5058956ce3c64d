import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from cliptune.backbone.open_clip_format import IMAGENET_CLASSNAMES
from cliptune.errors import CliptuneError
from cliptune.prompts import memory
from cliptune.prompts.encoder import PlainEncoder
from cliptune.prompts.layout import NAME_POSITIONS, context_prompts, written_prompts
from cliptune.prompts.packing import PackedEncoder, pack
from cliptune.prompts.templates import expand_templates, template_features

WORDS = st.sampled_from(["sea", "lion", "sea lion", "St.", "(tool)", "crème", "737-800", "_", "!"])
NAMES = st.lists(
    st.text(max_size=6) | st.lists(WORDS, max_size=3).map(" ".join), min_size=1, max_size=30
)


def values_and_gradient(encoder, vectors):
    vectors = vectors.clone().requires_grad_()
    features = encoder(vectors)
    probe = torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    (features * probe).sum().backward()
    return features.detach(), vectors.grad


def assert_same(ours, plain):
    assert_close(ours[0], plain[0], atol=1e-4, rtol=0)
    assert (ours[1] - plain[1]).norm() <= 1e-4 * plain[1].norm()


def random_vectors(clip, batch, count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return 0.02 * torch.randn(batch, count, clip.text.width, generator=generator)


@pytest.mark.slow
@pytest.mark.parametrize("position", NAME_POSITIONS)
@given(NAMES, st.integers(1, 16), st.booleans(), st.integers(1, 3), st.integers(0, 99))
def test_packed_equals_plain(toy, position, names, length, class_specific, batch, seed):
    prompts = context_prompts(toy, names, length, position, class_specific)
    vectors = random_vectors(toy, batch, length * (len(names) if class_specific else 1), seed)
    packed, plain = (kind(toy, prompts) for kind in (PackedEncoder, PlainEncoder))
    assert_same(values_and_gradient(packed, vectors), values_and_gradient(plain, vectors))


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [PackedEncoder, PlainEncoder])
def test_a_small_memory_budget_changes_nothing_but_what_is_kept(toy, monkeypatch, encoder):
    encode = encoder(toy, context_prompts(toy, IMAGENET_CLASSNAMES[:150], 4, "end", False))
    vectors = random_vectors(toy, 3, 4)

    def run():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: kept.append(t.numel()) or t, lambda t: t
        ):
            return values_and_gradient(encode, vectors), sum(kept)

    roomy, kept_when_roomy = run()
    monkeypatch.setattr(
        memory, "CPU_GRAPH_BYTES", 200 * 32 * toy.text.depth * memory.BYTES_PER_TOKEN_AND_CHANNEL
    )
    tight, kept_when_tight = run()
    assert_same(tight, roomy)
    assert kept_when_tight < kept_when_roomy / 4


def test_packing_shares_the_prefix_and_common_beginnings(toy):
    packing = pack(
        written_prompts(toy, "a photo of a {}.", ["sea lion", "ant", "sea snake"]), "cpu"
    )
    assert len(packing.prefix) == 5
    assert packing.tokens.shape == (1, 10)  # ant . end, sea, lion . end, snake . end


def test_imagenets_77000_positions_become_about_4000(toy):
    packing = pack(written_prompts(toy, "a photo of a {}.", IMAGENET_CLASSNAMES), "cpu")
    assert len(packing.prefix) + packing.tokens.numel() < 4170


def test_a_prompt_may_fill_the_context_but_is_never_cut(toy):
    assert len(written_prompts(toy, "{}", ["cat " * 75])[0]) == 77
    with pytest.raises(CliptuneError, match="78 tokens and toy takes 77"):
        written_prompts(toy, "{}", ["cat " * 76])


def test_the_80_templates_equal_open_clips_own_classifier(toy):
    names, templates = ["star", "sea lion", "heart"], expand_templates(["openai80"])
    theirs = open_clip.build_zero_shot_classifier(
        toy.model, open_clip.tokenize, names, open_clip.OPENAI_IMAGENET_TEMPLATES
    )
    assert len(templates) == 80
    assert_close(template_features(toy, templates, names), theirs.T)


def test_a_file_of_templates(tmp_path):
    path = tmp_path / "templates.txt"
    path.write_bytes("\ufeffa {}.\r\n\r\n  a {0} {}, blurred  \r\n".encode())
    assert expand_templates([str(path), "{} art"]) == ["a {}.", "a {0} {}, blurred", "{} art"]
    for line in ("My templates", '"a {}.", "b {}."'):
        path.write_text(f"a {{}}.\n{line}\n")
        with pytest.raises(CliptuneError, match="line 2"):
            expand_templates([str(path)])
    with pytest.raises(CliptuneError, match="not a template"):
        expand_templates(["a photo of a"])
