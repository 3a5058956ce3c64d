# TPT (arXiv:2209.07511): ensembles of few-shot prompts, beside tuning them at test time.
#   cliptune reproduce ensembles
format: 1
title: Ensembles
backbones: [RN50]
datasets: [imagenet, imagenet_a, imagenetv2, imagenet_r, imagenet_sketch]
seeds: [1, 2, 3]
baseline: CoOp
methods:
  CoOp:
    trainer: CoOp
    options: {N_CTX: 4}
    train_on: imagenet
  CoCoOp:
    trainer: CoCoOp
    train_on: imagenet
  CoOp (ensemble 3 seeds):
    trainer: Ensemble
    members: [CoOp]
    member_seeds: [1, 2, 3]
    one_seed: true
  CoOp + hand-crafted ensemble:
    trainer: Ensemble
    members: [CoOp]
    options: {TEMPLATES: [openai80]}
  CoCoOp (ensemble 3 seeds):
    trainer: Ensemble
    members: [CoCoOp]
    member_seeds: [1, 2, 3]
    one_seed: true
  CoCoOp + hand-crafted ensemble:
    trainer: Ensemble
    members: [CoCoOp]
    options: {TEMPLATES: [openai80]}
  CoCoOp + CoOp:
    trainer: Ensemble
    members: [CoCoOp, CoOp]
  TPT + CoOp:
    trainer: TPT
    start_from: CoOp
