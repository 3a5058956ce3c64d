"""Train the `toy` backbone: a tiny CLIP, contrastively, on generated and captioned pictures.

    python scripts/train_toy.py src/cliptune/backbone/toy

It takes about 7 minutes on one core. The run is seeded, but another processor or torch version
rounds differently and ends elsewhere.
"""

import argparse
import json
import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice, product
from pathlib import Path
from random import Random
from typing import Any

import open_clip
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision import transforms

from cliptune.data.toy_pictures import COLOURS, SHAPES, STYLES, caption, draw
from cliptune.files import write_atomically
from cliptune.progress import progress_bar, show_messages

# Each round has its own pictures and learning-rate cycle, and starts from the last one's file.
STEPS_BY_ROUND = (1100, 750)
WEIGHTS = "open_clip_model.safetensors"
BATCH_SIZE = 96
PICTURES_PER_SUBJECT = 40
LEARNING_RATE = 4e-3
# Slow enough that embeddings keep CLIP's scale (0.02), which CoOp's and TPT's step sizes assume.
EMBEDDING_LEARNING_RATE = 2e-4
LOGIT_SCALE = 15.0
IMAGE_SIZE = 32
MEAN, STD = open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
MODEL: dict[str, Any] = {
    "embed_dim": 64,
    "quick_gelu": True,
    "vision_cfg": {"image_size": IMAGE_SIZE, "layers": [1, 1, 1, 1], "width": 12},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
}


def batches(rng: Random) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless crops [batch, 3, size, size] with their captions' tokens [batch, longest]."""
    subjects = list(product(SHAPES, STYLES, COLOURS)) * PICTURES_PER_SUBJECT
    bar: Iterable[tuple[str, str, str]] = progress_bar(subjects)
    pictures = [(subject, draw(*subject, rng)) for subject in bar]
    crop = transforms.RandomResizedCrop(IMAGE_SIZE, scale=(0.2, 1))
    view = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.PILToTensor()])
    tokenize = cache(open_clip.SimpleTokenizer())
    while True:
        chosen = rng.sample(pictures, BATCH_SIZE)
        images = torch.stack([view(picture) for _, picture in chosen]) / 255
        tokens = torch.cat([tokenize(caption(*subject, rng)) for subject, _ in chosen])
        longest = int(tokens.argmax(dim=1).max()) + 1
        yield transforms.functional.normalize(images, MEAN, STD), tokens[:, :longest]


def encode_trimmed(model: open_clip.CLIP, tokens: Tensor) -> Tensor:
    """`model.encode_text` for tokens [batch, length] cut short; exact, as attention is causal."""
    length = tokens.shape[1]
    hidden = model.token_embedding(tokens) + model.positional_embedding[:length]
    hidden = model.transformer(hidden, attn_mask=model.attn_mask[:length, :length])
    return model.ln_final(hidden[range(len(tokens)), tokens.argmax(dim=1)]) @ model.text_projection


def train(model: open_clip.CLIP, steps: int, rng: Random) -> None:
    # Only the words of the captions move; the others keep their random, and so distinct, rows.
    model.token_embedding.sparse = True
    words, positions = model.token_embedding.weight, model.positional_embedding
    rest = [p for p in model.parameters() if p is not words and p is not positions]
    model.logit_scale.requires_grad_(False)
    optimisers = [
        torch.optim.AdamW(rest, LEARNING_RATE, weight_decay=0.05, fused=True),
        torch.optim.Adam([positions], EMBEDDING_LEARNING_RATE),
        torch.optim.SparseAdam([words], EMBEDDING_LEARNING_RATE),
    ]
    schedules = [
        torch.optim.lr_scheduler.OneCycleLR(
            optimiser, optimiser.defaults["lr"], steps, pct_start=0.1, cycle_momentum=False
        )
        for optimiser in optimisers
    ]
    contrastive_loss = open_clip.ClipLoss()
    bar = progress_bar(islice(batches(rng), steps), total=steps)
    for images, tokens in bar:
        images = images.contiguous(memory_format=torch.channels_last)
        image_features = model.encode_image(images, normalize=True)
        text_features = F.normalize(encode_trimmed(model, tokens))
        loss = contrastive_loss(image_features, text_features, LOGIT_SCALE)
        model.zero_grad()
        loss.backward()
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        bar.set_postfix(loss=loss.item(), refresh=False)


def save(model: open_clip.CLIP, folder: Path) -> None:
    """Write an open_clip folder. Half precision keeps it under 5 MB."""
    config = {"model_cfg": MODEL, "preprocess_cfg": {"mean": MEAN, "std": STD}}
    weights = model.half().state_dict()
    write_atomically(folder / "open_clip_config.json", json.dumps(config, indent=2) + "\n")
    write_atomically(folder / WEIGHTS, safetensors.torch.save(weights))


def run_round(number: int, steps: int, folder: Path) -> None:
    torch.manual_seed(number)
    model = open_clip.CLIP(**MODEL, init_logit_scale=math.log(LOGIT_SCALE))
    if number > 0:
        model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    train(model, steps, Random(number))
    save(model, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the toy backbone.")
    parser.add_argument("folder", type=Path, help="where to write the model")
    args = parser.parse_args()
    show_messages()
    torch.set_num_threads(1)  # The order of sums, and so the weights, depend on the thread count.
    for number, steps in enumerate(STEPS_BY_ROUND):
        run_round(number, steps, args.folder)


if __name__ == "__main__":
    main()
