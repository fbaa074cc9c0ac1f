"""Score with plain ONNX Runtime and no pyod_context: python serve.py model.onnx records.json

The records are a JSON list of objects, with datetimes as ISO 8601 on the training wall clock.
"""

import json
import math
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
if "history" in session.get_modelmeta().custom_metadata_map:
    sys.exit("This model's rows are events. Serve it with server.py or node/serve.mjs.")
records = json.loads(Path(sys.argv[2]).read_text(encoding="utf-8"))
schema = json.loads(session.get_modelmeta().custom_metadata_map["schema"])
kinds = {column["name"]: column["kind"] for column in schema["columns"]}
if "message" in kinds.values():
    sys.exit("This model reads messages. Serve it with server.py or node/serve.mjs.")
optional = dict.fromkeys(schema.get("optional", ()))


def cell(name, value):
    if kinds[name] == "category":
        return "" if value is None else str(value)
    if value is None:
        return math.nan
    if kinds[name] == "datetime":
        return datetime.fromisoformat(value).replace(tzinfo=UTC).timestamp()
    return value


feeds = {
    tensor: np.array(
        [[cell(name, (optional | record)[name]) for name in names] for record in records],
        object if tensor == "text" else np.float64,
    )
    for tensor, names in schema["inputs"].items()
}
scores, labels = session.run(["score", "label"], feeds)
print(json.dumps({"score": scores.tolist(), "label": labels.tolist()}))
