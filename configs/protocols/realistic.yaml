# The online and transductive methods on data as it really comes.
# docs/results.md has the outcome.
#   cliptune reproduce realistic
# StatA's paper has whole test sets, 1,000 batches and 100 streams, which take DOTA hours on a CPU:
#   cliptune reproduce realistic TEST.MAX_SAMPLES -1 TASKS.BATCHES 1000 TASKS.STREAMS 100
format: 1
title: Few classes, classes in runs, and long tails
backbones: [google/siglip-base-patch16-224]
datasets: [eurosat, ucf101]
baseline: Zero-shot
options:
  TEST.MAX_SAMPLES: 1024
  TASKS.BATCHES: 100
  TASKS.STREAMS: 4
  TASKS.LONG_TAILS: 10
  TASKS.IMBALANCE: 20
methods:
  Zero-shot:
    trainer: ZeroshotCLIP
  TDA:
    trainer: TDA
  ADAPT (online):
    trainer: ADAPT
  OGA:
    trainer: OGA
  DOTA:
    trainer: DOTA
  ADAPT (transductive):
    trainer: TransductiveADAPT
  TransCLIP:
    trainer: TransCLIP
  StatA:
    trainer: StatA
  SOTA:
    trainer: SOTA
