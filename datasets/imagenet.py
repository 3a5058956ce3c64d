"""ImageNet (Deng et al. 2009). As in the papers, its validation set is the test set."""

from cliptune.data.base import Datum, Split
from cliptune.data.benchmarks.imagenet import WnidBenchmark
from cliptune.data.benchmarks.sources import Size
from cliptune.engine import DATASET_REGISTRY
from cliptune.errors import CliptuneError


@DATASET_REGISTRY.register()
class ImageNet(WnidBenchmark):
    family = "imagenet"
    can_train = True
    places = ("imagenet/images", "ImageNet", "imagenet")
    size = Size(classes=1000, train=1_281_167, val=0, test=50_000)
    gigabytes = 150
    homepage = "https://image-net.org"

    def read_split(self, split: Split) -> list[Datum]:
        train, val = self.folder / "train", self.folder / "val"
        if split == "train" and train.is_dir():
            return self.read_class_folders(train)
        if split != "test":
            return []
        if not val.is_dir():
            raise CliptuneError(f"The folder {val} is missing. {self.layout_advice()}")
        return self.read_class_folders(val)

    def layout_advice(self) -> str:
        return (
            f"{super().layout_advice()} The validation archive is flat, and the training archive "
            "holds one archive a class. To arrange either, put it and ILSVRC2012_devkit_t12.tar.gz "
            f"in {self.folder}, move the unarranged folder away, and call "
            "torchvision.datasets.ImageNet on that place with split='val' or split='train'."
        )

    def training_advice(self) -> str:
        return (
            f"Put them in {self.folder / 'train'}, one folder a class; image-net.org has them. "
            "Evaluating needs only the validation images."
        )
