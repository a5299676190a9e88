"""Warnings of misuse that shows only while a program runs."""

from __future__ import annotations

import enum
import warnings


class Symptom(enum.IntEnum):
    """The core's `Symptom`, in order, and then what a front end sees by itself."""

    NEVER_STEPPED = 0
    ROUNDED_IDS = 1
    WILD_TIMESTAMP = 2
    NARROW_INPUT = 3


_MESSAGES = {
    Symptom.NEVER_STEPPED: (
        "is looked up for training and never stepped, so its rows do not train. Make it an "
        "attribute of the model (a Lambda hides it), and give its variable to this package's "
        "Optimizer. If it is frozen on purpose, set trainable = False or pass is_grad=False"
    ),
    Symptom.ROUNDED_IDS: (
        "gets ids above 2**24 that all fit a float32 exactly, so different ids may have been "
        "rounded to one and share a row. Keras casts float64 data to float32: convert the ids "
        "with astype('int64') before they reach the model"
    ),
    Symptom.WILD_TIMESTAMP: (
        "set aside a timestamp that is hundreds of times off its clock, as one in milliseconds "
        "among seconds is. Its id counts as seen just now. The clock follows such timestamps "
        "only if the data goes on that way"
    ),
    Symptom.NARROW_INPUT: (
        "gets its ids as int32 or narrower. Keras casts the data to an Input's dtype, which wraps "
        "larger ids onto other ids' rows. Use keras.Input(shape, dtype='int64')"
    ),
}


def warn(table_name: str, symptom: Symptom) -> None:
    warnings.warn(f"the table {table_name!r} {_MESSAGES[symptom]}", stacklevel=2)
