"""The config keys that belong to no one trainer. Where Dassl has a key, the default is Dassl's."""

from typing import Any

from cliptune.values import Setting

_KEYS: dict[str, Any] = {
    "OUTPUT_DIR": "./output",  # The commands make it output/DATASET/TRAINER/BACKBONE/seedN.
    "RESUME": "",  # Another run folder, from whose last epoch training goes on.
    "SEED": Setting(1, most=2**32 - 1),  # Dassl's -1 is taken as 1.
    "USE_CUDA": True,  # Whether the device `auto` takes a CUDA GPU where there is one.
    "DEVICE": "auto",  # Or cpu, cuda, cuda:N, or Apple's mps, which is untested.
    "VERBOSE": True,  # Print the results on stdout.
    "TRAINER.NAME": "",  # The method.
    "MODEL.BACKBONE.NAME": "",  # By default the method's own.
    "MODEL.INIT_WEIGHTS": "",  # A checkpoint to start from.
    "MODEL.FAST_PATH": True,  # False runs both encoders in full, through their modules' own code.
    "MODEL.PREC": "",  # Sets PREC for whichever method runs.
    "DATASET.NAME": "",  # A registered dataset.
    "DATASET.ROOT": "",  # The data root. By default $DATA, else ./data.
    # A file of the words for each label; or `labels`, to read those as they are.
    "DATASET.NAMES": "",
    "DATASET.LAYOUT": "auto",  # `literal` takes every folder but train, val and test for a class.
    "DATASET.NUM_SHOTS": -1,  # Training images a class, with at most 4 for validation. -1 is all.
    "DATASET.SUBSAMPLE_CLASSES": "all",  # Or `base`, the first half rounded up, or `new`.
    "DATASET.SOURCE_DOMAINS": (),  # Those to learn from. By default, all but the targets.
    "DATASET.TARGET_DOMAINS": (),  # Those to test on. By default, all but the sources.
    # Whether a folder without splits is tested on a fifth of it, or whole. `auto` holds that fifth
    # out if the model learns from this folder.
    "DATASET.HELD_OUT": Setting("auto", choices=("auto", "fifth", "none")),
    "DATASET.SKIP_UNREADABLE": False,  # Skip and count an unreadable image, in place of stopping.
    # Writes a name on each test picture, in Latin letters: its own class's on half of them, and
    # another on the rest. The halves replace the dataset's groups.
    "DATASET.CUE": False,
    "DATASET.CORRUPTION": "",  # One of ImageNet-C's with its severity, such as gaussian_noise-5.
    # `official` turns images upright, cuts them to their boxes, and asks record 6 of each side.
    # `tpt` takes them whole, and asks record 3 of the positives.
    "DATASET.BONGARD_PROTOCOL": "official",
    # Draw this many Bongard tasks from a labelled dataset. Of `bongard_folders`, take the first.
    "DATASET.BONGARD_TASKS": Setting(0, least=0, most=100_000),
    "DATALOADER.NUM_WORKERS": Setting(4, least=0),  # Threads that read images, at most one a core.
    "DATALOADER.TRAIN_X.BATCH_SIZE": Setting(32, least=1),  # Over all processes together.
    "DATALOADER.TEST.BATCH_SIZE": Setting(32, least=1),  # For methods that take one view.
    "INPUT.SIZE": (224, 224),  # Not used: the backbone has its own.
    "INPUT.INTERPOLATION": "bilinear",  # Not used: the backbone has its own.
    "INPUT.PIXEL_MEAN": [0.485, 0.456, 0.406],  # Not used: the backbone has its own.
    "INPUT.PIXEL_STD": [0.229, 0.224, 0.225],  # Not used: the backbone has its own.
    "INPUT.TRANSFORMS": (),  # For training: random_resized_crop, random_flip or center_crop.
    "INPUT.RRCROP_SCALE": (0.08, 1.0),  # The least and the most of the area that a crop covers.
    "OPTIM.NAME": Setting("adam", choices=("sgd", "adam", "adamw")),  # The optimiser.
    "OPTIM.LR": Setting(0.0003, above=0),  # The learning rate.
    "OPTIM.WEIGHT_DECAY": Setting(5e-4, least=0),
    "OPTIM.MOMENTUM": Setting(0.9, least=0),
    "OPTIM.SGD_NESTEROV": False,
    "OPTIM.ADAM_BETA1": 0.9,
    "OPTIM.ADAM_BETA2": 0.999,
    "OPTIM.MAX_EPOCH": Setting(10, least=1),
    "OPTIM.LR_SCHEDULER": Setting("single_step", choices=("cosine", "single_step", "multi_step")),
    "OPTIM.STEPSIZE": (-1,),
    "OPTIM.GAMMA": 0.1,
    "OPTIM.WARMUP_EPOCH": -1,
    "OPTIM.WARMUP_TYPE": Setting("linear", choices=("constant", "linear")),
    "OPTIM.WARMUP_CONS_LR": 1e-5,
    "OPTIM.WARMUP_MIN_LR": 1e-5,
    "TRAIN.CHECKPOINT_FREQ": 0,  # Also keep every n-th epoch.
    "TRAIN.PRINT_FREQ": Setting(10, least=1),  # Batches between updates of the shown loss.
    "TEST.EVALUATOR": "Classification",  # Another adds its figures to the standard ones.
    "TEST.SPLIT": Setting("test", choices=("test", "val")),  # The split that is evaluated.
    "TEST.NO_TEST": False,  # Only train.
    # The epoch to test.
    "TEST.FINAL_MODEL": Setting("last_step", choices=("last_step", "best_val")),
    "TEST.PER_CLASS_RESULT": False,  # Print each class's accuracy.
    "TEST.MAX_SAMPLES": -1,  # Test a seeded subset, which the results then say.
    "TEST.TUNING_BATCH": Setting(0, least=0),  # Images tuned together. 0 is 1 on a CPU, 8 on a GPU.
    "TEST.KEEP_LOGITS": False,  # Write logits.npy.
    "TASKS.BATCHES": Setting(0, least=0, most=100_000),  # How many batches of a few classes.
    "TASKS.BATCH_SIZE": Setting(64, least=1),  # The images of such a batch.
    "TASKS.CLASSES": (1, 4),  # Its fewest and most classes. The method still chooses among all.
    "TASKS.STREAMS": Setting(0, least=0, most=100_000),  # How many streams with classes in runs.
    "TASKS.STREAM_BATCH_SIZE": Setting(128, least=1),  # A last partial batch is dropped.
    # Of the Dirichlet draw that spreads each class over a stream. A lower one gives longer runs.
    "TASKS.CONCENTRATION": Setting(0.01, least=0),
    "TASKS.LONG_TAILS": Setting(0, least=0, most=100_000),  # How many long-tailed test sets.
    # The classes keep shares of their images that fall geometrically from 1 to 1 over this.
    "TASKS.IMBALANCE": Setting(100.0, least=1),
    "APPROXIMATE.ENABLED": False,  # As --approximate.
    "APPROXIMATE.CAUTION": Setting(1.0, above=0),  # A higher one is slower, and nearer to exact.
    "APPROXIMATE.FASTEST_PREC": True,  # Also take the device's fastest number format.
    "CACHE.ENABLED": True,  # Keep features on disk.
    "CACHE.LIMIT_GB": Setting(20.0, above=0),  # Past it, the least recently used features go.
}
SETTINGS = {key: one if isinstance(one, Setting) else Setting(one) for key, one in _KEYS.items()}
DEFAULTS = {key: setting.default for key, setting in SETTINGS.items()}

# These change how or where a run works, and not what it finds. A resumed run may differ in them.
INCIDENTAL = (
    "OUTPUT_DIR",
    "RESUME",
    "USE_CUDA",
    "DEVICE",
    "VERBOSE",
    "DATASET.ROOT",
    "DATASET.SKIP_UNREADABLE",
    "DATALOADER.NUM_WORKERS",
    "DATALOADER.TEST.BATCH_SIZE",
    "TRAIN.",
    "TEST.KEEP_LOGITS",
    "TEST.NO_TEST",
    "TEST.PER_CLASS_RESULT",
    "TEST.TUNING_BATCH",
    "CACHE.",
)

# Dassl's other keys, at the only value that our trainers can honour.
DASSL_ONLY: dict[str, Any] = {
    "VERSION": 1,
    "INPUT.NO_TRANSFORM": False,
    "INPUT.CROP_PADDING": 4,
    "INPUT.CUTOUT_N": 1,
    "INPUT.CUTOUT_LEN": 16,
    "INPUT.GN_MEAN": 0.0,
    "INPUT.GN_STD": 0.15,
    "INPUT.RANDAUGMENT_N": 2,
    "INPUT.RANDAUGMENT_M": 10,
    "INPUT.COLORJITTER_B": 0.4,
    "INPUT.COLORJITTER_C": 0.4,
    "INPUT.COLORJITTER_S": 0.4,
    "INPUT.COLORJITTER_H": 0.1,
    "INPUT.RGS_P": 0.2,
    "INPUT.GB_P": 0.5,
    "INPUT.GB_K": 21,
    "DATASET.NUM_LABELED": -1,
    "DATASET.VAL_PERCENT": 0.1,
    "DATASET.STL10_FOLD": -1,
    "DATASET.CIFAR_C_TYPE": "",
    "DATASET.CIFAR_C_LEVEL": 1,
    "DATASET.ALL_AS_UNLABELED": False,
    "DATALOADER.K_TRANSFORMS": 1,
    "DATALOADER.RETURN_IMG0": False,
    "DATALOADER.TRAIN_X.SAMPLER": "RandomSampler",
    "DATALOADER.TRAIN_X.N_DOMAIN": 0,
    "DATALOADER.TRAIN_X.N_INS": 16,
    "DATALOADER.TRAIN_U.SAME_AS_X": True,
    "DATALOADER.TRAIN_U.SAMPLER": "RandomSampler",
    "DATALOADER.TRAIN_U.BATCH_SIZE": 32,
    "DATALOADER.TRAIN_U.N_DOMAIN": 0,
    "DATALOADER.TRAIN_U.N_INS": 16,
    "DATALOADER.TEST.SAMPLER": "SequentialSampler",
    "MODEL.BACKBONE.PRETRAINED": True,
    "MODEL.HEAD.NAME": "",
    "MODEL.HEAD.HIDDEN_LAYERS": (),
    "MODEL.HEAD.ACTIVATION": "relu",
    "MODEL.HEAD.BN": True,
    "MODEL.HEAD.DROPOUT": 0.0,
    "OPTIM.SGD_DAMPNING": 0,
    "OPTIM.RMSPROP_ALPHA": 0.99,
    "OPTIM.STAGED_LR": False,
    "OPTIM.NEW_LAYERS": (),
    "OPTIM.BASE_LR_MULT": 0.1,
    "OPTIM.WARMUP_RECOUNT": True,
    "TRAIN.COUNT_ITER": "train_x",
    "TEST.COMPUTE_CMAT": False,
}
