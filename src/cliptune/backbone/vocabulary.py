"""The templates and ImageNet class names that were published with CLIP."""

import open_clip

TEMPLATE_SETS = {
    "openai80": [fill("{}") for fill in open_clip.OPENAI_IMAGENET_TEMPLATES],
    "openai7": [fill("{}") for fill in open_clip.SIMPLE_IMAGENET_TEMPLATES],
}
IMAGENET_CLASSNAMES = open_clip.IMAGENET_CLASSNAMES
