"""Zero-shot CLIP with the prompt ensemble of CoOp's code."""

from cliptune.engine import TRAINER_REGISTRY

from .zeroshot_clip import ZeroshotCLIP


@TRAINER_REGISTRY.register()
class ZeroshotCLIP2(ZeroshotCLIP):
    """CLIP's short list of seven templates and, outside ImageNet, the dataset's own."""

    revision = 1

    def default_templates(self) -> list[str]:
        own = [] if self.dataset.family == "imagenet" else [self.dataset.template]
        return ["openai7", *own]
