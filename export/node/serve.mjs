// Score with onnxruntime-web: node serve.mjs model.onnx records.json
// The records are a JSON list of objects, with datetimes as ISO 8601 on the training wall clock.
// Events must be in order of time, and carry their UTC offset if training's had a zone.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import protobuf from "protobufjs";
import { Memory } from "./history.mjs";

const model = readFileSync(process.argv[2]);
const records = JSON.parse(readFileSync(process.argv[3], "utf8"));

// onnxruntime-web does not expose a model's metadata, so read that one field of the file.
const { root } = protobuf.parse(`syntax = "proto3";
  message Entry { string key = 1; string value = 2; }
  message Model { repeated Entry metadata = 14; }`);
const { metadata } = root.lookupType("Model").decode(model);
const entry = (name) => JSON.parse(metadata.find(({ key }) => key === name)?.value ?? "null");
const [schema, history] = [entry("schema"), entry("history")];
const kinds = new Map(schema.columns.map((column) => [column.name, column.kind]));
const OFFSET = /(Z|[+-]\d\d:\d\d)$/;

function cell(name, value) {
  if (value === undefined) throw new Error(`Column ${name} is missing.`);
  if (kinds.get(name) === "category") {
    return typeof value === "boolean" ? (value ? "True" : "False") : String(value ?? "");
  }
  if (value === null) return NaN;
  return kinds.get(name) === "datetime" ? Date.parse(`${value.replace(OFFSET, "")}Z`) / 1000 : value;
}

function timeOf(record) {
  const { name, kind } = history.time;
  if (kind !== "instant" || record[name] === null) return cell(name, record[name]);
  if (!OFFSET.test(record[name])) throw new Error(`Column ${name} needs a UTC offset.`);
  return Date.parse(record[name]) / 1000;
}

function feedsOf(rows) {
  const feeds = {};
  for (const [tensor, names] of Object.entries(schema.inputs)) {
    const cells = rows.flatMap((record) => names.map((name) => cell(name, record[name])));
    const type = tensor === "text" ? "string" : "float64";
    feeds[tensor] = new ort.Tensor(type, cells, [rows.length, names.length]);
  }
  return feeds;
}

const session = await ort.InferenceSession.create(model);
const results = [];
if (history) {
  const memory = new Memory(history, schema);
  for (const record of records) {
    const time = timeOf(record);
    const keys = memory.keys(time, (name) => cell(name, record[name]));
    const past = memory.past(time, keys);
    const feeds = { ...feedsOf([record]), history: new ort.Tensor("float32", past, [1, past.length]) };
    results.push(await session.run(feeds, ["score", "label", "oddness"]));
    memory.count(time, keys, results.at(-1).oddness.data[0]);
  }
} else {
  results.push(await session.run(feedsOf(records), ["score", "label"]));
}
const all = (output) => results.flatMap((result) => Array.from(result[output].data, Number));
console.log(JSON.stringify({ score: all("score"), label: all("label") }));
