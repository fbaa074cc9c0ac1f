"""Read pickles of state version 1, which refer to classes that no longer exist.

`install_stand_ins` gives each such class an empty stand-in to unpickle into. `migrate` then copies
their attributes into the codec records of state version 2, with one helper for each old class. The
attribute names, kinds and field names here are stored formats, so they must not follow renames in
the current classes.
"""

import sys
from collections import namedtuple
from types import ModuleType
from typing import Any

import numpy as np

from pyod_context.storage.codec import encode, record
from pyod_context.tables import columns, schema

_CLASSES = {
    "calibration.pipeline": "Pipeline",
    "calibration.rarity": "Rarity",
    "calibration.scales": "Grouping Scales",
    "detectors.cadi": "MassForest",
    "detectors.npsae": "ErrorModel",
    "detectors.wrapper": "RelativeModel",
    "features.classes": "Classes",
    "features.effects": "Effects Spread",
    "features.fields": "Binned Clock Lookup Scaled",
    "features.frequencies": "Frequencies Pairs",
    "features.layout": "Layout",
    "features.prototypes": "Prototypes",
    "features.relative": "Relative",
    "features.tails": "Tails",
    "features.trees": "Forest Nodes",
    "networks.conditional": "Architecture ConditionalNetwork",
    "networks.inputs": "Inputs",
    "networks.layers": "Dense Embeddings Stack",
    "networks.likelihoods": "Softmaxes",
    "networks.shallow": "ShallowAutoencoder",
    "networks.views": "ViewModel Views",
    "table.usual": "Usual",
}
"""The classes that need a stand-in, by their old module."""

_MOVED_MODULES = {"pyod_context.table.columns": columns, "pyod_context.table.schema": schema}
"""Old module paths whose classes still exist, and the modules that hold those classes."""

_NAMED_TUPLES = {
    "Nodes": "feature threshold left right missing_left value",
    "Spread": "location log_scale",
    "Views": "row context overall",
}
"""The fields of the old classes that were named tuples."""


def install_stand_ins() -> None:
    """Register the old modules and their stand-in classes in `sys.modules`.

    Call this after importing the old modules that still exist, or stand-ins would shadow them.
    """
    sys.modules.update(_MOVED_MODULES)
    for path, names in _CLASSES.items():
        path = f"pyod_context.{path}"
        module = sys.modules.setdefault(path, ModuleType(path))
        for name in names.split():
            bases = (namedtuple(name, _NAMED_TUPLES[name]),) if name in _NAMED_TUPLES else ()
            setattr(module, name, type(name, bases, {"__module__": __name__}))


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    """Convert a detector's attributes from state version 1 to the plain data of version 2."""
    replaced = ("_pipeline", "_usual", "columns_", "context_scores_")
    kept = {name: encode(value) for name, value in state.items() if name not in replaced}
    if "_pipeline" not in state:
        return kept
    pipeline = state["_pipeline"]
    losses = state.get("context_scores_")
    fitted = record(
        "fitted_state",
        scorer=_scorer(pipeline),
        calibration=record(
            "calibration",
            **_attributes(pipeline, "method groups group_rows synthetic"),
            training_rows=tuple(pipeline.learned),
            validation_scores=np.zeros(0),
        ),
        expectations=tuple(record("expectation", **vars(usual)) for usual in state["_usual"]),
        candidate_losses=() if losses is None else tuple(losses.itertuples(False, None)),
    )
    return kept | {"_state": fitted}


def _scorer(pipeline: Any) -> dict:
    layout, model, rarity = pipeline.layout, pipeline.model, pipeline.rarity
    features = record(
        "features",
        **_attributes(layout, "schema context"),
        trusts_context=layout.is_given,
        **{
            part: tuple(map(_field, getattr(layout, part)))
            for part in ("groups", "covariates", "codes", "values")
        },
    )
    adjustments = tuple(map(_scales, pipeline.stages))
    if rarity:
        adjustments += (_rarity(rarity, layout),)
    convert = {"ViewModel": _views, "RelativeModel": _relative, "ErrorModel": _reconstruction}
    model = convert[type(model).__name__](model)
    return record("scorer", features=features, model=model, adjustments=adjustments)


def _field(field: Any) -> dict:
    if type(field).__name__ == "Lookup":
        return record("lookup", **_attributes(field, "name ordinals"), size=len(field.labels) + 1)
    return record(type(field).__name__.lower(), **vars(field))


def _column_sums(layout: Any, fields: Any) -> dict:
    """Return the record that adds each of `fields` to its scored column."""
    unscored = layout.context if layout.is_given else ()
    scored = [column.name for column in layout.schema.columns if column.name not in unscored]
    places = np.array([scored.index(field.name) for field in fields], int)
    return record("column_sums", places=places, n_columns=len(scored))


def _scales(scales: Any) -> dict:
    strides = tuple(scales.grouping.strides.tolist())
    real = slice(1, None if strides else 1)
    return record(
        "scales",
        **_attributes(scales, "overall tables least_log_scale"),
        strides=strides,
        keys=scales.keys[real],
        combined=scales.combined[real],
    )


def _rarity(rarity: Any, layout: Any) -> dict:
    return record(
        "rarity",
        **_attributes(rarity, "n_categorical weight"),
        counts=_counts(rarity.frequencies),
        typical=rarity.usual,
        columns=_column_sums(layout, layout.groups[:1]),
    )


def _counts(frequencies: Any) -> dict:
    tables = np.split(frequencies.counts, frequencies.offsets)[1:]
    return record("counts", tables=tuple(tables), n_rows=frequencies.n_rows)


def _frequencies(frequencies: Any) -> dict:
    parts = (
        record(
            "pairs",
            keys=p.keys[1:],
            counts=p.counts[1:],
            group_rows=p.group_counts,
            strength=p.strength,
        )
        for p in frequencies.parts
    )
    return record("frequencies", overall=_counts(frequencies), parts=tuple(parts))


def _effects(effects: Any) -> dict:
    """Convert the additive group effects (`Effects`), of which version 1 kept only the means.

    Each mean becomes a sum over zero rows with a prior strength of one, which gives the same mean.
    """

    def sums(means: np.ndarray) -> dict:
        zeros = np.zeros(means.shape)
        ones = np.ones(means.shape[1])
        return record(
            "group_sums", counts=zeros, sums=means, squares=zeros, least_strength=0.0, strength=ones
        )

    return record(
        "effects",
        centre=effects.overall.location,
        log_deviation=effects.overall.log_scale,
        residuals=tuple(sums(part.location) for part in effects.parts),
        excesses=tuple(sums(np.expm1(part.log_scale)) for part in effects.parts),
    )


def _views(model: Any) -> dict:
    """Convert the model of CWAE, CVAE or CMDN."""
    inputs, layout = model.inputs, model.layout
    tables = record(
        "evidence_tables",
        group_classes=record("classes", tables=inputs.group_classes.tables),
        content_classes=record("classes", tables=inputs.content_classes.tables),
        effects=_effects(inputs.effects),
        group_rows=tuple(np.expm1(4 * f[:, 0]).round().astype(int) for f in inputs.group_facts),
        ordinals=tuple(facts[:, 1:].ravel() for facts in inputs.group_facts),
    )
    return record(
        "view_model",
        **_attributes(model, "visible judged remainders if_missing"),
        tables=tables,
        network=_network(model.network, len(layout.values)),
        frequencies=_frequencies(model.frequencies),
        weights=np.array(model.weights),
        typical=model.usual,
        columns=_column_sums(layout, layout.codes + layout.values),
        prototypes=model.prototypes and _prototypes(model),
    )


def _prototypes(model: Any) -> dict:
    prototypes, layout = model.prototypes, model.layout
    return record(
        "prototypes",
        **_attributes(prototypes, "mean deviation"),
        field_centre=prototypes.centre,
        field_spread=prototypes.spread,
        centres=prototypes.rows,
        weight=model.prototype_weight,
        columns=_column_sums(layout, layout.covariates + layout.values),
    )


def _network(network: Any, n_values: int) -> dict:
    parts, shape = network._modules, network.shape
    copies = [...] if shape.shared_decoder else range(len(network.widths))
    return record(
        "network",
        **_attributes(shape, "latent_dim n_components"),
        groups=_embeddings(parts["group_embeddings"]),
        content=_embeddings(parts["content_embeddings"]),
        n_values=n_values,
        encoder=tuple(map(_layer, parts["encoder"]._modules["layers"])),
        latent=_layer(parts["latent"]),
        decoders=tuple(
            tuple(_layer(layer, copy) for layer in parts["decoder"]._modules["layers"])
            for copy in copies
        ),
        head=_layer(parts["head"]),
    )


def _embeddings(module: Any) -> dict:
    weight = module._parameters["weight"].numpy()
    sizes = np.diff([*module._buffers["offsets"].tolist(), len(weight)])
    return record("embeddings", sizes=tuple(sizes.tolist()), weight=weight)


def _layer(module: Any, copy: Any = ...) -> dict:
    """Convert a dense layer. In a stack of per-field decoders, `copy` selects one of them."""
    weight, bias = module._parameters["weight"], module._parameters.get("bias")
    bias = None if bias is None else bias.numpy()[copy][0]
    return record("layer", weight=weight.numpy()[copy], bias=bias)


def _relative(model: Any) -> dict:
    relative, layout = model.relative, model.layout
    return record(
        "relative_model",
        **_attributes(model, "routes shifts stretches"),
        features=record(
            "relative_features",
            frequencies=_frequencies(relative.frequencies),
            effects=_effects(relative.effects),
            mean_surprise=relative.usual,
        ),
        members=tuple(map(_member, model.members)),
        columns=_column_sums(layout, layout.codes + layout.values),
    )


def _member(member: Any) -> dict:
    """Convert one base detector of a `RelativeModel`: an old class of ours, or a PyOD detector."""
    if type(member).__module__ != __name__:
        return record("estimator", detector=member)
    if type(member).__name__ == "Tails":
        return record("tails", **vars(member))
    forest = record(
        "forest", **member.forest.nodes._asdict(), **_attributes(member.forest, "roots depth")
    )
    return record("mass_forest", forest=forest)


def _reconstruction(model: Any) -> dict:
    layout, tables, parts = model.layout, model.classes.tables, model.network._modules
    hot = [f for f, table in zip(layout.codes, tables, strict=True) for _ in range(table.max() + 1)]
    return record(
        "reconstruction_model",
        one_hot=record("one_hot", classes=record("classes", tables=tables), fill=model.fill),
        encoder=_layer(parts["encoder"]),
        decoder=_layer(parts["decoder"]),
        columns=_column_sums(layout, [*hot, *layout.values]),
    )


def _attributes(old: Any, names: str) -> dict[str, Any]:
    """Return the attributes with these space-separated names, which version 2 keeps unchanged."""
    return {name: getattr(old, name) for name in names.split()}
