"""A twin: a class and a function with TorchMetrics' signatures, over a metric of the catalogue."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, ClassVar

from pentad import metrics as native
from pentad.metrics._core import _options
from pentad.metrics._core._catalogue import CatalogueMetric, snake_case
from pentad.metrics._core._functional import value_of
from pentad.metrics._torch_compat import eager
from pentad.metrics.compat._core._gradients import refusing_backward
from pentad.metrics.compat._core._metric import Metric

Options = dict[str, Any]
_SHARED = frozenset(inspect.signature(Metric.__init__).parameters) - {"self"}
_TOTAL = "running_total"
# The options that a `prepare` may read.
_LAYOUT = "num_classes", "ignore_index", "validate_args"


@dataclasses.dataclass(frozen=True)
class Row:
    """One of TorchMetrics' metrics. Signatures are written as `"num_classes top_k=1"`."""

    name: str
    #: Its module within the domain, such as `mse`.
    module: str
    arguments: str
    #: Makes the catalogue's metric from those arguments, by name. By default, its namesake.
    build: Callable[..., Any] | None = None
    #: The function's name, if not the class's in snake case; empty if there is none.
    function: str | None = None
    #: The function's arguments after the batch, if they are not the class's.
    function_arguments: str | None = None
    #: The arguments of `update`.
    batch: str = "preds target"
    #: Changes the layout of `update`'s arguments, given the options in `_LAYOUT` and those.
    prepare: Callable[..., Options] | None = None
    #: Changes the form of the value, given the options and that.
    finish: Callable[[Options, Any], Any] | None = None
    #: The function's `prepare` and `finish`, and its `batch`, where they differ.
    for_function: Options = dataclasses.field(default_factory=dict)
    #: Whether TorchMetrics' result has a gradient.
    has_gradient: bool = False

    def metric(self, options: Options) -> Any:
        metric = (self.build or getattr(native, self.name))(**options)
        if isinstance(metric, CatalogueMetric):
            metric._follow_torchmetrics()
        return metric

    def prepared(self, options: Options, batch: Options) -> Options:
        return self.prepare(options, **batch) if self.prepare else batch

    def finished(self, options: Options, value: Any) -> Any:
        return self.finish(options, value) if self.finish else value


@functools.cache
def signature(text: str) -> Signature:
    parameters = []
    for name, _, default in (word.partition("=") for word in text.split()):
        if name.startswith("**"):
            parameters.append(Parameter(name[2:], Parameter.VAR_KEYWORD))
        else:
            value = ast.literal_eval(default) if default else Parameter.empty
            parameters.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=value))
    return Signature(parameters)


def bind(owner: str, text: str, args: Any, kwargs: Options) -> Options:
    try:
        bound = signature(text).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{owner}{signature(text)}: {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


class Twin(Metric):
    """The catalogue's metric keeps the running total, and reads it over the ranks."""

    _row: ClassVar[Row]
    _batch_names: ClassVar[list[str]]
    #: Neither `update` nor `compute` is overridden, so their work can be done in one.
    _is_stock: ClassVar[bool] = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        shared = {name: kwargs.pop(name) for name in _SHARED & kwargs.keys()}
        super().__init__(**shared)
        options = bind(self._row.name, self._row.arguments, args, kwargs)
        self._native = self._row.metric(options)
        self._persistent[_TOTAL] = False
        self._options = options

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        methods = cls.update, cls.compute, cls.forward
        cls._is_stock = all(x.__module__.startswith("pentad.metrics.") for x in methods)

    def __getattr__(self, name: str) -> Any:
        options = self.__dict__.get("_options", ())
        return options[name] if name in options else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_options", ()):
            _options.check_unchanged(self, name, value)
        else:
            super().__setattr__(name, value)

    def _batch(self, args: Any, kwargs: Options) -> Options:
        names = self._batch_names
        if len(args) > len(names) or any(name in kwargs for name in names[: len(args)]):
            raise TypeError(f"{self._row.name}.update takes {', '.join(names)}, each once")
        return self._row.prepared(self._options, dict(zip(names, args, strict=False)) | kwargs)

    def _preparation(self) -> Any:
        """Equal for twins whose `prepare` does the same."""
        return self._row.prepare and (self._row.prepare, *map(self._options.get, _LAYOUT))

    def _reader(self) -> Any:
        """The catalogue's metric, set to cover the ranks that this one is set to."""
        vars(self._native).update(
            _cross_rank=self._cross_rank,
            sync_on_compute=self.sync_on_compute,
            sync_on_step=self.dist_sync_on_step,
        )
        return self._native

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Adds a batch to the running total."""
        self._native.update(**self._batch(args, kwargs))

    def compute(self) -> Any:
        """The value of all batches on all ranks."""
        return self._row.finished(self._options, self._reader().value())

    def _call(self, args: Any, kwargs: Options) -> Any:
        if not self._is_stock:
            return super()._call(args, kwargs)
        return self._stepped(self._reader()(**self._batch(args, kwargs)))

    def _stepped(self, value: Any) -> Any:
        """Notes a call, whose value in the catalogue's form is given."""
        value = self._remember(self._row.finished(self._options, value))
        self._note_update()
        self._forward_cache = value
        return value

    def _filter_kwargs(self, **kwargs: Any) -> Options:
        if not type(self).update.__module__.startswith("pentad.metrics."):
            return super()._filter_kwargs(**kwargs)
        return {name: x for name, x in kwargs.items() if name in self._batch_names}

    def reset(self) -> None:
        """Forgets all batches."""
        super().reset()
        self._native.reset()

    def plot(self, ax: Any = None, labels: Any = None, score: bool = True) -> Any:
        """Draws a curve with its area, a confusion matrix or a reliability diagram."""
        if not hasattr(self._native, "plot"):
            raise TypeError(f"{self._row.name} has no plot: draw the value of compute()")
        figure, ax = self._reader().plot(ax, *([] if labels is None else [labels]))
        if not score and ax.get_legend():
            for text in ax.get_legend().texts:
                text.set_text(text.get_text().rpartition(" (")[0])
        return figure, ax

    def _entries(self) -> Options:
        total = {_TOTAL: self._native.running_total()} if self._persistent[_TOTAL] else {}
        return super()._entries() | total

    def _load_entry(self, name: str, value: Any) -> bool:
        if name != _TOTAL:
            return super()._load_entry(name, value)
        self._native.load_running_total(value)
        self._computed = None
        return True


def class_of(row: Row, module: str) -> type[Twin]:
    def __init__(self: Twin, *args: Any, **kwargs: Any) -> None:
        Twin.__init__(self, *args, **kwargs)

    own = row.arguments.removesuffix("**kwargs")
    __init__.__signature__ = signature(f"self {own} **kwargs")  # type: ignore[attr-defined]
    namesake = row.build if hasattr(row.build, "higher_is_better") else getattr(native, row.name)
    members = {
        "__init__": __init__,
        "__module__": module,
        "__doc__": f"TorchMetrics' `{row.name}`, over the catalogue.",
        "higher_is_better": getattr(namesake, "higher_is_better", None),
        "_row": row,
        "_lacks_gradient": row.has_gradient,
        "_batch_names": list(signature(row.batch).parameters),
    }
    return type(row.name, (Twin,), members)


def function_name(row: Row) -> str:
    return snake_case(row.name) if row.function is None else row.function


def function_of(row: Row) -> Callable[..., Any]:
    row = dataclasses.replace(row, **row.for_function)
    own = row.arguments if row.function_arguments is None else row.function_arguments
    defaults = {name: p.default for name, p in signature(row.arguments).parameters.items()}

    def function(*args: Any, **kwargs: Any) -> Any:
        options = defaults | bind(function_name(row), f"{row.batch} {own}", args, kwargs)
        batch = {name: options.pop(name) for name in signature(row.batch).parameters}
        prepared = row.prepared(options, batch)  # It may note the batch's form in the options.
        metric = row.metric({name: options[name] for name in defaults})
        value = row.finished(options, value_of(metric, **prepared))
        return refusing_backward(function_name(row), value, batch) if row.has_gradient else value

    function.__signature__ = signature(f"{row.batch} {own}")  # type: ignore[attr-defined]
    function.__doc__ = f"`{row.name}` of one batch."
    return eager(function)


def over(cls: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Marks a `build` function with the class that it makes, whose `higher_is_better` it has."""

    def mark(build: Any) -> Callable[..., Any]:
        build.higher_is_better = cls.higher_is_better
        marked: Callable[..., Any] = build
        return marked

    return mark
