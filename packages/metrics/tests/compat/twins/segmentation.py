"""The twins of the segmentation metrics."""

import torch

from twins.case import AVERAGES, FLAG, C, N, add


def one_hot():
    return tuple((torch.rand(2, N, C, 2, 2) < 0.3).long())


def index():
    return tuple(torch.randint(C, (2, N, 2, 2)))


def mixed():
    preds, target = index()
    return torch.nn.functional.one_hot(preds, C).movedim(-1, 1), target


for draw in (one_hot, index, mixed):
    add(
        "segmentation.DiceScore",
        [draw],
        num_classes=[C],
        input_format=[draw.__name__.replace("_", "-")],
        average=AVERAGES,
        include_background=[True, False],
        aggregation_level=["samplewise", "global"],
    )


def full(layout):
    """Each image has every class on both sides."""

    def draw():
        sides = torch.randint(C, (2, 6, 6, 6))
        sides[:, :, 0, :C] = torch.arange(C)
        masks = torch.nn.functional.one_hot(sides, C).movedim(-1, 2)
        scores = masks[0] + torch.rand(6, C, 6, 6) / 2
        return {"index": tuple(sides), "one-hot": tuple(masks), "mixed": (scores, sides[1])}[layout]

    return draw


for draw in (one_hot, index, mixed):
    layout = draw.__name__.replace("_", "-")
    own = {"num_classes": [C], "input_format": [layout], "include_background": FLAG}
    add("segmentation.MeanIoU", [draw], **own, per_class=FLAG)
    add("segmentation.GeneralizedDiceScore", [full(layout)], **own, per_class=FLAG)
    add("segmentation.HausdorffDistance", [full(layout)], **own, directed=FLAG)
add("segmentation.MeanIoU", [one_hot])
own = {"num_classes": [C], "input_format": ["index"]}
add("segmentation.GeneralizedDiceScore", [full("index")], **own, weight_type=["simple", "linear"])
add(
    "segmentation.HausdorffDistance",
    [full("index")],
    **own,
    distance_metric=["euclidean", "chessboard", "taxicab"],
    spacing=[[2.0, 3.0]],
)
