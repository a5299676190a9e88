"""Libraries that a machine may lack. A test is skipped, by name, only when it calls into one."""

import dataclasses
import operator

import pytest


@dataclasses.dataclass(frozen=True)
class Lazy:
    """Stands for a module, or for something in it, until that is called."""

    _module: str
    _path: tuple = ()

    def __getattr__(self, name):
        if name.startswith(("_", "pytest")):  # What pytest and pickle probe objects for.
            raise AttributeError(name)
        return Lazy(self._module, (*self._path, name))

    def __call__(self, *args, **kwargs):
        function = operator.attrgetter(".".join(self._path))(pytest.importorskip(self._module))
        return function(*args, **kwargs)


calibration = Lazy("sklearn.calibration")
jiwer = Lazy("jiwer")
sacrebleu = Lazy("sacrebleu")
sk = Lazy("sklearn.metrics")
skimage = Lazy("skimage.metrics")
special = Lazy("scipy.special")
stats = Lazy("scipy.stats")
coco = Lazy("pycocotools.coco")
cocoeval = Lazy("pycocotools.cocoeval")
rle = Lazy("pycocotools.mask")
monai = Lazy("monai.metrics")
ndimage = Lazy("scipy.ndimage")
distance = Lazy("scipy.spatial.distance")
rouge = Lazy("rouge_score.rouge_scorer")
seqeval = Lazy("seqeval.metrics")
squad = Lazy("torchmetrics.functional.text").squad
levenshtein = Lazy("rapidfuzz.distance.Levenshtein")
contingency = Lazy("scipy.stats.contingency")
linalg = Lazy("scipy.linalg")
pairwise = Lazy("sklearn.metrics.pairwise")
