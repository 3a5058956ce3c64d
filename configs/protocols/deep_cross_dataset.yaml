# MaPLe, PromptSRC, MMRL and PromptAlign: trained on ImageNet, tested on ten other datasets.
# PromptAlign needs its source statistics: see docs/methods.md.
#   cliptune reproduce deep_cross_dataset
format: 1
title: Deep prompts, from ImageNet to other datasets
backbones: [ViT-B/16]
datasets: [caltech101, oxford_pets, stanford_cars, oxford_flowers, food101, fgvc_aircraft, sun397,
           dtd, eurosat, ucf101]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  MaPLe:
    trainer: MaPLe
    options: {PROMPT_DEPTH: 3, OPTIM.LR: 0.0026, OPTIM.MAX_EPOCH: 2}
    train_on: imagenet
  PromptSRC:
    trainer: PromptSRC
    options: {PROMPT_DEPTH_TEXT: 3, PROMPT_DEPTH_VISION: 3, GPA_MEAN: 6, GPA_STD: 10,
              OPTIM.MAX_EPOCH: 20}
    train_on: imagenet
  MMRL:
    trainer: MMRL
    options: {TASK: CD}
    train_on: imagenet
  TPT + MaPLe:
    trainer: TPT
    options: {AUGMIX: false, LR: 0.0005}
    start_from: MaPLe
  PromptAlign:
    trainer: PromptAlign
    start_from: MaPLe
