# What the methods do on a real model.
# docs/results.md has the outcome.
#   cliptune reproduce siglip --paired
format: 1
title: The methods on SigLIP
backbones: [google/siglip-base-patch16-224]
datasets: [caltech101, eurosat, ucf101]
seeds: [1]
baseline: Zero-shot
methods:
  Zero-shot:
    trainer: ZeroshotCLIP
    one_seed: true
  Zero-shot, "a photo of a":  # What the test-time methods start from.
    trainer: ZeroshotCLIP
    one_seed: true
    datasets: [eurosat, ucf101]
    options: {TEMPLATES: ["a photo of a {}."]}
  Linear probe:
    trainer: LinearProbe
    sweep: {DATASET.NUM_SHOTS: [1, 4, 16]}
  CoOp, 4 shots:
    trainer: CoOp
    datasets: [eurosat]
    options: {DATASET.NUM_SHOTS: 4}
  # On the probe's centre crops and validation shots, so that nothing more is encoded.
  Tip-Adapter:
    trainer: TipAdapter
    options: {INPUT.TRANSFORMS: [], KEY_VIEWS: 1, VALIDATION: shots}
    sweep: {DATASET.NUM_SHOTS: [1, 4, 16]}
  Tip-Adapter-F:
    trainer: TipAdapterF
    options: {INPUT.TRANSFORMS: [], KEY_VIEWS: 1, VALIDATION: shots}
    sweep: {DATASET.NUM_SHOTS: [1, 4, 16]}
  TDA:
    trainer: TDA
  ADAPT (online):
    trainer: ADAPT
  ADAPT (transductive):
    trainer: TransductiveADAPT
  TransCLIP:
    trainer: TransCLIP
  TransCLIP, 4 shots:
    trainer: TransCLIP
    options: {DATASET.NUM_SHOTS: 4}
  # Half of the papers' 64 views, so that the whole table takes a few hours on two CPU cores.
  ViewAverage:
    trainer: ViewAverage
    datasets: [eurosat, ucf101]
    options: {TEST.MAX_SAMPLES: 100, N_VIEWS: 32}
  TPT:
    trainer: TPT
    datasets: [eurosat, ucf101]
    options: {TEST.MAX_SAMPLES: 100, N_VIEWS: 32}
