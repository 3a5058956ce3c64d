# CoOp (arXiv:2109.01134): 4, 8 and 16 context tokens.
#   cliptune reproduce context_length
format: 1
title: Context length
backbones: [RN50]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
seeds: [1, 2, 3]
methods:
  CoOp:
    trainer: CoOp
    sweep: {N_CTX: [4, 8, 16]}
  CoOp middle:
    trainer: CoOp
    options: {CLASS_TOKEN_POSITION: middle}
    sweep: {N_CTX: [4, 8, 16]}
