# CoCoOp (arXiv:2203.05557): initialisation, context length, and a larger CoOp.
#   cliptune reproduce cocoop_ablation
format: 1
title: CoCoOp's ablations
backbones: [ViT-B/16]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
classes: [base, new]
seeds: [1, 2, 3]
baseline: CoCoOp
methods:
  CoCoOp:
    trainer: CoCoOp
    train_classes: base
  CoCoOp random:
    trainer: CoCoOp
    options: {CTX_INIT: ""}
    sweep: {N_CTX: [4, 8, 16]}
    train_classes: base
  CoOp:
    trainer: CoOp
    options: {N_CTX: 4, CTX_INIT: "a photo of a"}
    train_classes: base
    datasets: [imagenet]
  CoOp (M = 60):
    trainer: CoOp
    options: {N_CTX: 60}
    train_classes: base
    datasets: [imagenet]
