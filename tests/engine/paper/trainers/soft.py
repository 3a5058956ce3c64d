import torch
from clip import clip
from dassl.engine import TRAINER_REGISTRY, TrainerX
from dassl.optim import build_lr_scheduler, build_optimizer
from dassl.utils import load_checkpoint
from torch import nn
from torch.nn import functional as F


def open_clip_of(cfg):
    return clip.build_model(torch.load(clip._download(clip._MODELS[cfg.MODEL.BACKBONE.NAME])))


def read_text(model, vectors, tokens):
    states = model.transformer((vectors + model.positional_embedding).permute(1, 0, 2))
    states = model.ln_final(states.permute(1, 0, 2)).type(vectors.dtype)
    return states[torch.arange(len(tokens)), tokens.argmax(-1)] @ model.text_projection


class Context(nn.Module):
    def __init__(self, cfg, names, model):
        super().__init__()
        self.tokens = clip.tokenize([f"a photo of a {name}." for name in names])
        self.words = model.token_embedding(self.tokens).detach().half().cuda()
        start = self.words[:, 1 : 1 + cfg.TRAINER.Soft.N_CTX].clone()
        self.ctx = nn.Parameter(start if cfg.TRAINER.Soft.CSC else start[0])

    def forward(self):
        context = self.ctx.expand(len(self.words), -1, -1)
        return torch.cat([self.words[:, :1], context, self.words[:, 1 + context.shape[1] :]], 1)


@TRAINER_REGISTRY.register()
class Soft(TrainerX):
    """Learns a context, and blends in the mean of its epochs."""

    def build_model(self):
        self.clip = open_clip_of(self.cfg).requires_grad_(False)
        self.context = Context(self.cfg, self.dm.dataset.classnames, self.clip)
        self.optim = build_optimizer(self.context, self.cfg.OPTIM)
        schedule = build_lr_scheduler(self.optim, self.cfg.OPTIM)
        self.register_model("prompt_learner", self.context, self.optim, schedule)
        self.epochs = []

    def model_inference(self, images):
        classes = F.normalize(read_text(self.clip, self.context(), self.context.tokens))
        return self.clip.logit_scale.exp() * F.normalize(self.clip.visual(images)) @ classes.T

    def forward_backward(self, batch):
        loss = F.cross_entropy(self.model_inference(batch["img"]), batch["label"])
        self.model_backward_and_update(loss)
        if self.batch_idx + 1 == self.num_batches:
            self.update_lr()
            self.epochs.append(self.context.ctx.detach().clone())
            self.context.ctx.data.lerp_(
                torch.stack(self.epochs).mean(0), self.cfg.TRAINER.Soft.BLEND
            )
        return {"loss": loss.item()}

    def load_model(self, directory, epoch=None):
        stored = load_checkpoint(f"{directory}/prompt_learner/model.pth.tar-{epoch}")
        self._models["prompt_learner"].load_state_dict(stored["state_dict"], strict=False)
