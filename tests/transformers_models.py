"""Tiny random models in transformers' format, with tokenizers of the real ones' kinds."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SENTENCES = ["a photo of a cat.", "cat a photo of a sea lion.", "x sea lion, circle of x cross"] * 9
TOWER = {"hidden_size": 24, "intermediate_size": 29, "num_hidden_layers": 3}
# Nothing here is a default, so a setting that is not read from the config shows.
VISION = TOWER | {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
TEXT = TOWER | {"num_attention_heads": 3, "max_position_embeddings": 40, "vocab_size": 400}
PIXELS = {"image_mean": [0.3, 0.4, 0.5], "image_std": [0.2, 0.3, 0.4]}


def byte_level_tokenizer(template):
    """It keeps letter case, and a word's tokens include the space before it."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    special = ["<pad>", "<start>", "<end>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    training = {"special_tokens": special, "initial_alphabet": alphabet, "show_progress": False}
    core.train_from_iterator(SENTENCES, trainers.BpeTrainer(vocab_size=400, **training))
    marks = [(token, core.token_to_id(token)) for token in special[1:]]
    core.post_processor = processors.TemplateProcessing(template, special_tokens=marks)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", bos_token="<start>", eos_token="<end>"
    )


def tiny(kind):
    """A model, its tokenizer and its image processor."""
    torch.manual_seed(0)
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    if kind == "clip":
        tokenizer = byte_level_tokenizer("<start> $A <end>")
        # An end token of 2 would tell transformers to look for the highest token instead.
        tokenizer.add_special_tokens({"eos_token": "<last>"})
        ids["eos_token_id"] = end = tokenizer.eos_token_id
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            "<start> $A <last>", special_tokens=[("<start>", 1), ("<last>", end)]
        )
        config = transformers.CLIPConfig(
            text_config=TEXT | ids | {"hidden_act": "gelu", "layer_norm_eps": 0.01},
            vision_config=VISION | {"layer_norm_eps": 0.02},
            projection_dim=16,
        )
        model = transformers.CLIPModel(config)
        images = transformers.CLIPImageProcessorPil(size=37, crop_size=32, **PIXELS)
    else:
        tokenizer = byte_level_tokenizer("$A <end>")
        config = transformers.SiglipConfig(
            text_config=TEXT | ids | {"layer_norm_eps": 0.01}, vision_config=VISION
        )
        model = transformers.SiglipModel(config)
        size = {"height": 32, "width": 32}
        images = transformers.SiglipImageProcessorPil(size=size, resample=2, **PIXELS)
    with torch.no_grad():  # Fresh biases and norms are too plain to show a mistake.
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn(parameter.shape))
        model.logit_scale.fill_(3)
    return model.eval(), tokenizer, images


def save_tiny_dino(folder):
    """A second encoder. It takes other pixels than any backbone of the tests' does."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.Dinov2Model(
        transformers.Dinov2Config(**sizes, image_size=56, patch_size=8)
    )
    model.save_pretrained(folder)
    transformers.BitImageProcessorPil(size=46, crop_size=40, **PIXELS).save_pretrained(folder)
    return model.eval()


def save_tiny(kind, folder):
    parts = tiny(kind)
    for part in parts:
        part.save_pretrained(folder)
    return parts
