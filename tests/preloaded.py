"""What every command does first. The process that `start_command` forks imports this, once."""

import gc

import open_clip
import sklearn.cluster
import sklearn.metrics  # noqa: F401
import torch
from yacs.config import CfgNode

import cliptune.labelling.server
import runs  # noqa: F401
from cliptune.backbone import load_clip
from vocabulary import build_once

torch.set_num_threads(1)  # A pool of threads would not survive the fork.
open_clip.SimpleTokenizer.__init__ = build_once
load_clip("toy")
cliptune.extend_cfg(CfgNode())
gc.freeze()
