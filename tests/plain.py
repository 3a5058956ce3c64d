"""The ingredients of the methods' definitions, written the slow way on an open_clip model."""

import open_clip
import torch
from PIL import Image
from torch.nn import functional as F


def entropy(p):
    return -torch.special.xlogy(p, p).sum(-1)


def encode(model, names, context=None, template="a photo of a {}."):
    tokens = open_clip.tokenize([template.format(name) for name in names])
    return encode_tokens(model, tokens, context)


def encode_tokens(model, tokens, context=None):
    """Unit features of tokens [C, 77], with `context` [K, W] or [C, K, W] as the first K words."""
    x = model.token_embedding(tokens)
    if context is not None:
        x = torch.cat([x[:, :1], context.expand(len(x), -1, -1), x[:, 1 + context.shape[-2] :]], 1)
    x = model.ln_final(model.transformer(x + model.positional_embedding, attn_mask=model.attn_mask))
    return F.normalize(x[range(len(x)), tokens.argmax(1)] @ model.text_projection, dim=-1)


def image_features(model, paths):
    transform = open_clip.image_transform(model.visual.image_size, is_train=False)
    images = torch.stack([transform(Image.open(path)) for path in paths])
    return model.encode_image(images, normalize=True)


def adamw(x, loss_of, lr, steps):
    """Where AdamW, with torch's default settings, takes `x`."""
    mean = square = 0
    for step in range(1, steps + 1):
        x = x.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(loss_of(x), x)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        size = (square / (1 - 0.999**step)).sqrt() + 1e-8
        x = x * (1 - 0.01 * lr) - lr * mean / (1 - 0.9**step) / size
    return x.detach()
