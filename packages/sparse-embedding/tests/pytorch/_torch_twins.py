"""A small recommender on our layers, and its twin on torch's."""

import torch
from torch import nn

import pentad.sparse_embedding.torch as se

VOCABULARY, DIM, RATE, ACCUMULATOR = 20, 4, 0.3, 0.2


class Model(nn.Module):
    def __init__(self, items, tags):
        super().__init__()
        self.items, self.tags, self.head = items, tags, nn.Linear(DIM, 1)

    def features(self, ids):
        return torch.tanh(self.items(ids).sum(1) * self.tags(ids) + self.items(ids[:, 0]))

    def forward(self, ids):
        return self.head(self.features(ids))


def ours(seed=0, **options):
    torch.manual_seed(seed)
    options = {"optimizer": se.Adagrad(RATE, ACCUMULATOR, 0.0), **options}
    return Model(se.Embedding(DIM, **options), se.EmbeddingBag(DIM, **options))


def rows_of(layer):
    ids = torch.arange(VOCABULARY)
    if not hasattr(layer, "table"):
        return layer.weight.detach()
    with torch.no_grad():
        training = layer.training
        rows = layer.eval()(ids[:, None]).reshape(VOCABULARY, -1)
        layer.train(training)
    return rows


def twin_of(model):
    items = nn.Embedding.from_pretrained(rows_of(model.items), freeze=False)
    twin = Model(items, nn.EmbeddingBag.from_pretrained(rows_of(model.tags), freeze=False))
    twin.head.load_state_dict(model.head.state_dict())
    return twin


def optimizer_for(model):
    """Adagrad leaves idle rows alone, so torch's dense one is the oracle."""
    dense = torch.optim.Adagrad(model.parameters(), RATE, 0, 0, ACCUMULATOR, eps=0.0)
    has_tables = any(isinstance(module, se.Table) for module in model.modules())
    return se.Optimizer(model, dense) if has_tables else dense


def batches(count=4, size=6):
    random = torch.Generator().manual_seed(1)
    for _ in range(count):
        ids = torch.randint(VOCABULARY, (size, 3), generator=random)
        yield ids, torch.randn(size, 1, generator=random)


def loss_of(model, batch, device="cpu"):
    return nn.functional.mse_loss(model(batch[0].to(device)), batch[1].to(device))


def weights_of(model):
    weights = [rows_of(model.items), rows_of(model.tags), *model.head.parameters()]
    return torch.cat([each.detach().cpu().ravel() for each in weights])


def plain_loop(model, optimizer, data=None, between=lambda model: None, device="cpu"):
    for batch in batches() if data is None else data:
        optimizer.zero_grad()
        loss_of(model, batch, device).backward()
        between(model)
        optimizer.step()
