// Score with onnxruntime-web: node serve.mjs model.onnx records.json
// The records are a JSON list of objects, with datetimes as ISO 8601 on the training wall clock.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import protobuf from "protobufjs";

const model = readFileSync(process.argv[2]);
const records = JSON.parse(readFileSync(process.argv[3], "utf8"));

// onnxruntime-web does not expose a model's metadata, so read that one field of the file.
const { root } = protobuf.parse(`syntax = "proto3";
  message Entry { string key = 1; string value = 2; }
  message Model { repeated Entry metadata = 14; }`);
const { metadata } = root.lookupType("Model").decode(model);
const schema = JSON.parse(metadata.find((entry) => entry.key === "schema").value);
const kinds = new Map(schema.columns.map((column) => [column.name, column.kind]));

function cell(name, value) {
  if (value === undefined) throw new Error(`Column ${name} is missing.`);
  if (kinds.get(name) === "category") {
    return typeof value === "boolean" ? (value ? "True" : "False") : String(value ?? "");
  }
  if (value === null) return NaN;
  return kinds.get(name) === "datetime" ? Date.parse(`${value}Z`) / 1000 : value;
}

const feeds = {};
for (const [tensor, names] of Object.entries(schema.inputs)) {
  const cells = records.flatMap((record) => names.map((name) => cell(name, record[name])));
  const type = tensor === "text" ? "string" : "float64";
  feeds[tensor] = new ort.Tensor(type, cells, [records.length, names.length]);
}
const session = await ort.InferenceSession.create(model);
const { score, label } = await session.run(feeds, ["score", "label"]);
console.log(JSON.stringify({ score: [...score.data], label: [...label.data].map(Number) }));
