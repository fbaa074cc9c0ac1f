"""The text that several detectors' class docstrings share, and the decorator that inserts it.

Each public detector describes its own parameters in its docstring. `with_shared_docs` adds the
inherited parameters, the fitted attributes and the common notes, so that `help(CWAE)` and the API
reference are complete. The text is reStructuredText in the numpydoc format.
"""

from dataclasses import fields
from inspect import cleandoc
from string import Template
from textwrap import indent
from typing import Any, TypeVar

DetectorClass = TypeVar("DetectorClass", bound=type[Any])

_COLUMNS = "column or list of columns"

_PARAMETERS: dict[str, tuple[str, str]] = {
    "context": (
        f'"auto", None, {_COLUMNS}',
        """
        The columns that say which rows are comparable, such as the user or the host. They may
        hold categories, numbers or datetimes. "auto" chooses the one of `candidates` that best
        predicts the other columns, or none. None compares every row with all rows. See the Notes.
        """,
    ),
    "candidates": (
        _COLUMNS,
        """
        The columns that `context="auto"` may choose from. None allows every column in use except
        messages. A column that has a `direction` or a weight is never chosen.
        """,
    ),
    "time": (
        "column",
        """
        A column of datetimes, or of numbers such as a row count. The rows are then events, and
        each is also judged by the earlier events of its *actors*, such as its user or its host.
        The actors are the context's identifier columns and any `entities`, six at most. A context
        of fractions or datetimes, or one named in `numeric`, is not an actor. Without any actor,
        all events share one history.
        """,
    ),
    "entities": (
        _COLUMNS,
        """
        Further actors besides the context, such as the terminal or the IP address. Each value
        has a history of its own. This needs `time`.
        """,
    ),
    "contamination": (
        'float, "auto", "max" or PyThresh object',
        """
        How `threshold_` is set. A share of 0.1 flags one row in ten, which is far more than most
        applications want.

        - A share in (0, 0.5] flags that share of the training rows, as nearly as ties allow, and
          about that share of new normal rows.
        - "auto" finds a threshold in the histogram of the raw scores. It flags at most 5% of the
          training rows, or 1% in `NPSAE` with its default `candidate`.
        - "max" takes the highest training score. Use it only if the training data is clean.
        - A PyThresh object flags as many training rows as it labels anomalous.
        """,
    ),
    "direction": (
        "dict",
        """
        For number columns, the side that is suspicious: "high" or "low". With
        `{"amount": "high"}`, an amount below what is usual in its context is not an anomaly.
        This also holds for the history signals `shift` and `forecast`.
        """,
    ),
    "column_weights": (
        "dict",
        """
        Factors for the contributions of columns and of their history signals, such as
        `{"channel": 0.5}`. A column of weight 0 still helps to predict the others, but is never
        blamed. A named context cannot have a weight.
        """,
    ),
    "categorical": (
        _COLUMNS,
        "Columns to read as categories whatever they hold, such as numeric codes.",
    ),
    "numeric": (
        _COLUMNS,
        "Columns to read as numbers, even if they look like identifiers.",
    ),
    "ignore": (
        _COLUMNS,
        "Columns to leave out, such as labels.",
    ),
    "text": (
        _COLUMNS,
        """
        Columns of log messages. Each message is reduced to a template, such as
        `Accepted key for ann from <*>`, which is then treated as a category.
        """,
    ),
    "time_format": (
        "str or dict",
        """
        How to read times that are ambiguous or stored as numbers: one format, or a dict of
        formats by column. A format is an order of day, month and year ("dmy", "mdy", "ymd"), a
        unit of Unix time ("s", "ms", "us", "ns"), "excel", or a `strptime` pattern. For times
        without a year, put the first row's year before the pattern: "2026 %b %d %H:%M:%S".
        """,
    ),
    "calibration": (
        '{"held_out", "max", None}',
        """
        How raw scores are put on one scale across contexts. "held_out" converts them to nats
        (-log of a probability), using rows that are scored as if they were new: about one normal
        row in a hundred then scores above log(100) = 4.6. "max" divides each score by the highest
        training score of its context, as King et al. do, and holds no rows out of training. None
        leaves the raw scores as they are.
        """,
    ),
    "adapt_after": (
        "int, str or timedelta",
        """
        How long `partial_fit` keeps flagged rows in quarantine before it decides whether to
        learn them. An integer counts updates, and 0 learns every row at once. If `time` names
        datetimes, it may be a duration such as "3D". None means 10 days if `time` names
        datetimes, and otherwise 10 updates.
        """,
    ),
    "selection": (
        '{"counts", "epoch"}',
        """
        How `context="auto"` compares the candidates. "counts" uses co-occurrence counts, in
        closed form. "epoch" trains a network for one epoch on each candidate, as in King et al.'s
        Algorithm 1.
        """,
    ),
    "context_statistics": (
        "bool",
        """
        Whether the model also uses each context's category counts, and the location and scale of
        its numbers. These serve contexts that have too few rows for the network to learn.
        """,
    ),
    "max_categories": (
        "int or None",
        """
        The most values of a column that get a class of their own in the network's softmax. The
        rarer values share one class. None gives every value a class.
        """,
    ),
    "embedding_dim": ("int", "The width of each category's embedding."),
    "hidden_neuron_list": (
        "sequence of int",
        "The widths of the encoder's hidden layers. A decoder has the same in reverse order.",
    ),
    "latent_dim": ("int", "The width of the encoder's output."),
    "bias": ("bool", "Whether the network's layers have bias terms."),
    "hide_cells": (
        "bool",
        """
        Whether the network predicts cells that are hidden from it. If False, it reconstructs
        cells that it can see, as published. That finds rare values, but mostly misses a common
        value in the wrong context.
        """,
    ),
    "n_bins": (
        "int",
        """
        Cut each number column into this many quantile bins, and treat those as categories. None
        gives numbers a continuous density.
        """,
    ),
    "shared_decoder": (
        "bool",
        "Whether all columns share one decoder. If False, each column has its own, as published.",
    ),
    "epoch_num": (
        "int",
        """
        The number of training epochs. None chooses the length of training from the size of the
        table: a few hundred steps, plus one epoch of at most 4,000 steps.
        """,
    ),
    "batch_size": ("int", "The number of rows in a training batch."),
    "lr": ("float", 'The learning rate, or its peak under "adamw".'),
    "optimizer_name": (
        '{"adamw", "adam"}',
        """
        "adamw" is AdamW with a one-cycle schedule. "adam" is Adam at a constant rate, as in the
        papers. With "adam" and `calibration=None`, no rows are held out of training.
        """,
    ),
    "stop_loss": ("float", "Stop training after an epoch whose mean loss is below this."),
    "device": (
        "str or torch.device",
        """
        Where to train: "cpu", "cuda", or a numbered card such as "cuda:1". None and "auto" use
        CUDA if torch can compute on it. The fitted detector always scores on the CPU. To score
        on a GPU, export it and use `OnnxDetector`.
        """,
    ),
    "verbose": ("int", "Any value but 0 shows progress bars."),
    "random_state": (
        "int, RandomState or Generator",
        """
        The seed of all random draws. On a CPU, the same seed gives the same scores. A generator
        is copied, so its own state does not advance.
        """,
    ),
}
"""Each shared parameter's type and description, in the order of the docstrings.

Defaults are read from each class, because they differ between detectors.
"""

_ATTRIBUTES = """\
decision_scores_ : ndarray of shape (n_rows,)
    The scores of the training rows. They are computed out of fold, so they resemble the scores of
    new rows, and differ a little from `decision_function` on the same rows. After `partial_fit`,
    or a fit on more rows than are held in memory, they are the scores of a sample.
threshold_ : float
    Rows that score above it are anomalies.
labels_ : ndarray of shape (n_rows,)
    1 where `decision_scores_` is above `threshold_`, and 0 elsewhere.
contamination_ : float
    The share of rows that the threshold is meant to flag. If `contamination` is not a number, it
    is the share of `labels_` that are 1. It is never below 1.5 divided by the number of rows.
columns_ : pandas.Series
    How each training column was read: "category", "message", "number", "datetime", "position"
    or "left out".
context_ : tuple
    The names of the context columns. It is empty if there is no context.
context_thresholds_ : pandas.DataFrame
    A row for each group of rows that is calibrated together, with its context values, `n_rows`,
    and its `threshold` in the units of `raw_score`.
n_features_in_ : int
    The number of columns in the training table.
feature_names_in_ : ndarray of shape (n_columns,)
    The names of those columns. It exists only if they are all strings."""

_CONTEXT_ATTRIBUTES = """
context_scores_ : pandas.DataFrame
    Each `candidate` for the context and its `validation_loss`, the best first. It exists only
    after a fit with `context="auto"`."""

_CONTEXT_NOTES = """\
**A named or a chosen context.** Name the context if you know it, because that changes what counts
as an anomaly.

- With a named context, a row is anomalous if it is odd for its context. A rare or new context is
  not an anomaly in itself, and its rows are compared with all rows. The false alarm rates of large
  and small contexts are within about a factor of three, and higher in small contexts.
- With `context="auto"`, a row is also anomalous if it is rare overall. A rare context raises the
  score, and has a column in `explain`. But if the chosen column has at least about 16 distinct
  common values, as a customer ID has, a rare value raises the score only a little. So does a new
  value, unless training shows that new values never appear.

Scores are calibrated for each value of a categorical context, or for quantile bins of a single
numeric one. Small groups borrow from all rows, so a context with two rows is fine.

"""

_NOTES = """\
**Naming columns.** A column is given by its name or its position. An integer is taken as a name if
a column has that name, and otherwise as a position. Parameters are checked by `fit`, and not by
the constructor.

**Inside PyOD and scikit-learn.** The detector is a PyOD `BaseDetector`, and works in `LSCP`,
`SUOD`, `Pipeline` and `GridSearchCV`. Where those pass arrays, give columns by position. Do not
name columns inside `FeatureBagging`, or under SUOD's random projection, because both change what
a position means. PyOD's `standardizer` turns integer IDs into fractions, which still work if they
are named in `categorical`."""


def with_shared_docs(cls: DetectorClass) -> DetectorClass:
    """Fill in `$parameters`, `$attributes` and `$notes` in a detector's class docstring.

    Each placeholder must stand on a line of its own. Put this decorator above `@dataclass`,
    because it reads the fields.
    """
    defaults = {field.name: field.default for field in fields(cls)}
    entries = [_parameter_entry(name, defaults[name]) for name in _PARAMETERS if name in defaults]
    has_context = "context" in defaults
    cls.__doc__ = Template(cleandoc(cls.__doc__ or "")).substitute(
        parameters="\n".join(entries),
        attributes=_ATTRIBUTES + _CONTEXT_ATTRIBUTES if has_context else _ATTRIBUTES,
        notes=_CONTEXT_NOTES + _NOTES if has_context else _NOTES,
    )
    return cls


def _parameter_entry(name: str, default: object) -> str:
    """Return the numpydoc entry of a shared parameter that has this default."""
    kind, description = _PARAMETERS[name]
    shown = f'"{default}"' if isinstance(default, str) else repr(default)
    return f"{name} : {kind}, default {shown}\n{indent(cleandoc(description), '    ')}"
