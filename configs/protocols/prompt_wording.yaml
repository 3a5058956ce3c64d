# CoOp (arXiv:2109.01134): how much the wording of a prompt matters.
#   cliptune reproduce prompt_wording
format: 1
title: Prompt wording
backbones: [RN50]
datasets: [caltech101, oxford_flowers, dtd, eurosat]
seeds: [1, 2, 3]
baseline: "a photo of a {}."
methods:
  "a photo of a {}.":
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a photo of a {}."]}
    one_seed: true
  "a {}.":
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a {}."]}
    datasets: [caltech101]
    one_seed: true
  "a photo of {}.":
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a photo of {}."]}
    datasets: [caltech101]
    one_seed: true
  "a flower photo of a {}.":
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a flower photo of a {}."]}
    datasets: [oxford_flowers]
    one_seed: true
  "a photo of a {}, a type of flower.":
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a photo of a {}, a type of flower."]}
    datasets: [oxford_flowers]
    one_seed: true
  "a photo of a {} texture.":
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a photo of a {} texture."]}
    datasets: [dtd]
    one_seed: true
  "{} texture.":
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["{} texture."]}
    datasets: [dtd]
    one_seed: true
  "a satellite photo of {}.":
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a satellite photo of {}."]}
    datasets: [eurosat]
    one_seed: true
  "a centered satellite photo of {}.":
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a centered satellite photo of {}."]}
    datasets: [eurosat]
    one_seed: true
  CoOp:
    trainer: CoOp
