"""The front end that `behaviour/` runs on: that of the framework which is installed."""

from _common import HAS_TENSORFLOW

if HAS_TENSORFLOW:
    import _tables as front_end
else:
    import _torch_tables as front_end

se, FORMS, OPTIMIZERS = front_end.se, front_end.FORMS, front_end.OPTIMIZERS
FullError, DamagedError, Trainer = front_end.FullError, front_end.DamagedError, front_end.Trainer
make_table, visit, train, peek = (
    getattr(front_end, name) for name in ("make_table", "visit", "train", "peek")
)
