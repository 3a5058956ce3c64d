# CoOp (arXiv:2109.01134): a random start against "a photo of a".
#   cliptune reproduce context_init
format: 1
title: Context initialisation
backbones: [RN50]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
seeds: [1, 2, 3]
baseline: Random
methods:
  Random:
    trainer: CoOp
    options: {N_CTX: 4}
  From words:
    trainer: CoOp
    options: {N_CTX: 4, CTX_INIT: "a photo of a"}
