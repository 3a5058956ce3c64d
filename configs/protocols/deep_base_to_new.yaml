# MaPLe, PromptSRC and MMRL: trained on half of the classes, tested on each half.
#   cliptune reproduce deep_base_to_new
format: 1
title: Deep prompts, from base to new classes
backbones: [ViT-B/16]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
classes: [base, new]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  VPT:
    trainer: VPT
    train_classes: base
  Deep language prompting:
    trainer: IVLP
    options: {N_CTX_TEXT: 4, N_CTX_VISION: 0, OPTIM.LR: 0.0025}
    train_classes: base
  IVLP:
    trainer: IVLP
    train_classes: base
  MaPLe:
    trainer: MaPLe
    train_classes: base
  IVLP (PromptSRC recipe):
    trainer: IVLP
    options: {N_CTX_TEXT: 4, N_CTX_VISION: 4, PROMPT_DEPTH_TEXT: 9, PROMPT_DEPTH_VISION: 9,
              OPTIM.LR: 0.0025, OPTIM.MAX_EPOCH: 20}
    train_classes: base
  PromptSRC:
    trainer: PromptSRC
    train_classes: base
  MMRL:
    trainer: MMRL
    train_classes: base
