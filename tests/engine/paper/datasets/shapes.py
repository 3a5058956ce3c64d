import pickle
from pathlib import Path

from dassl.data.datasets import DATASET_REGISTRY, DatasetBase, Datum


@DATASET_REGISTRY.register()
class Shapes(DatasetBase):
    def __init__(self, cfg):
        root = Path(cfg.DATASET.ROOT)
        data = [
            Datum(impath=str(path), label=label, classname=folder.name)
            for label, folder in enumerate(sorted(root.glob("*/")))
            for path in sorted(folder.iterdir())
        ]
        if (cache := root / "shots.pkl").exists():
            with open(cache, "rb") as file:  # noqa: PTH123
                shots = pickle.load(file)
        else:
            shots = self.generate_fewshot_dataset(data[::2], num_shots=cfg.DATASET.NUM_SHOTS)
            with open(cache, "wb") as file:  # noqa: PTH123
                pickle.dump(shots, file)
        super().__init__(train_x=shots, test=data[1::2])
