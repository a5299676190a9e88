"""TorchMetrics has each classification metric once a task, and once more to choose by `task=`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import snake_case
from pentad.metrics.compat._core import _modules
from pentad.metrics.compat._core._twin import Options, Row, bind, signature

TASKS = "binary", "multiclass", "multilabel"
#: Where the classes are not given, answers are recoded as right or wrong.
UNKNOWN_CLASSES = 2
# Of the arguments that a family lists, a task lacks these.
_FOREIGN = {
    "binary": {"num_classes", "num_labels", "average", "top_k", "multiclass_mode"},
    "multiclass": {"num_labels", "threshold", "max_fpr"},
    "multilabel": {"num_classes", "top_k", "max_fpr"},
}


@dataclasses.dataclass(frozen=True)
class Family:
    """Signatures are written as in `Row`."""

    name: str
    module: str
    #: Those of the class that chooses by task, after `task`.
    chooser: str
    #: Those of the tasks' classes, each of which takes the ones that have a meaning for it.
    arguments: str
    tasks: tuple[str, ...] = TASKS
    #: Where they differ from those: for a task's class, such as `"binary"`; for its
    #: `"binary function"` or for each `"task function"`; for the `"function"` that chooses.
    exceptions: dict[str, str] = dataclasses.field(default_factory=dict)
    #: Changes the catalogue's arguments, in place.
    adjust: Callable[[Options], None] | None = None
    finish: Callable[[Options, Any], Any] | None = None
    has_gradient: bool = False

    def own(self, task: str, is_function: bool = False) -> str:
        text = self.exceptions.get(task, self.arguments)
        if is_function:
            text = self.exceptions.get(
                f"{task} function", self.exceptions.get("task function", text)
            )
        return " ".join(w for w in text.split() if w.partition("=")[0] not in _FOREIGN[task])


def _build(family: Family, task: str, validate_args: bool, **options: Any) -> Any:
    cls = getattr(native, family.name)
    options.update(task=task, validate=validate_args)
    if "scores" in cls._option_defaults:
        options["scores"] = "auto"
    _inputs.one_of("normalization", options.pop("normalization", "sigmoid"), "sigmoid")
    if isinstance(options.get("thresholds"), list):  # There they are rounded as the scores are.
        options["thresholds"] = torch.tensor(options["thresholds"])
    if options.get("zero_division") == "warn":
        options["zero_division"] = 0
    if family.adjust:
        family.adjust(options)
    return cls(**options)


def _labels(options: Options, preds: Any, target: Any) -> Options:
    if options["num_classes"] is None:
        return _right_or_wrong(preds, target, options["ignore_index"])
    return {"preds": preds, "target": target}


def _right_or_wrong(preds: Any, target: Any, ignore_index: int | None) -> Options:
    preds, target = _inputs.tensor("preds", preds), _inputs.tensor("target", target)
    preds, target = _inputs.pair(preds.argmax(1) if preds.dim() > target.dim() else preds, target)
    weight = _inputs.ignoring(None, target, ignore_index)
    return {"preds": preds == target, "target": torch.ones_like(target), "weight": weight}


def _row(family: Family, task: str) -> Row:
    cls = getattr(native, family.name)
    build: Any = functools.partial(_build, family, task)
    build.higher_is_better = cls.higher_is_better
    takes_labels = task == "multiclass" and "input_format" in cls._option_defaults
    return Row(
        task.capitalize() + family.name,
        family.module,
        family.own(task),
        build,
        f"{task}_{snake_case(family.name)}",
        family.own(task, is_function=True),
        prepare=_labels if takes_labels else None,
        finish=family.finish,
        has_gradient=family.has_gradient,
    )


def _chosen(family: Family, text: str, is_function: bool, args: Any, kwargs: Options) -> Any:
    """The task, and the arguments that go on to its class or function."""
    given = bind(family.name, text, args, kwargs)
    task = _inputs.one_of("task", str(given.pop("task")).lower(), *family.tasks)
    taken = signature(f"preds target {family.own(task, is_function)}").parameters
    return task, {name: x for name, x in given.items() if name in taken} | given.get("kwargs", {})


def install(path: str, families: list[Family]) -> None:
    for family in families:
        _modules.install(path, [_row(family, task) for task in family.tasks])
        _install_choosers(family)


def _install_choosers(family: Family) -> None:
    name, text = snake_case(family.name), f"task {family.chooser} **kwargs"
    of_function = f"preds target task {family.exceptions.get('function', family.chooser)}"
    classes = _modules.module(f"{_modules.ROOT}.classification")
    functions = _modules.module(f"{_modules.ROOT}.functional")

    def choose(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        if cls is not chooser:
            raise TypeError(f"{family.name} only chooses a class: subclass that of a task")
        task, options = _chosen(family, text, False, args, kwargs)
        return getattr(classes, task.capitalize() + family.name)(**options)

    def function(*args: Any, **kwargs: Any) -> Any:
        task, options = _chosen(family, of_function, True, args, kwargs)
        return getattr(functions, f"{task}_{name}")(**options)

    choose.__signature__ = signature(f"cls {text}")  # type: ignore[attr-defined]
    function.__signature__ = signature(of_function)  # type: ignore[attr-defined]
    function.__doc__ = doc = f"TorchMetrics' `{family.name}` for the given `task`."
    chooser = type(family.name, (), {"__new__": choose, "__doc__": doc})
    _modules.export("classification", family.module, family.name, chooser)
    _modules.export_function("classification", family.module, name, function)
