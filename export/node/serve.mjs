// Score with onnxruntime-web: node serve.mjs model.onnx records.json
// The records are a JSON list of objects, with datetimes as ISO 8601 on the training wall clock.
// Events must be in order of time, and carry their UTC offset if training's had a zone.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import protobuf from "protobufjs";
import { keysBy, Memory } from "./history.mjs";
import { figuresOf, templateOf } from "./messages.mjs";
import { OldMemory } from "./history-2.mjs";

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
const columns = new Map(schema.columns.map((column) => [column.name, column]));
const templates = new Map(schema.columns.map(({ name, vocabulary }) => [name, new Set(vocabulary)]));
const OFFSET = /(Z|[+-]\d\d:\d\d)$/;

function cell(name, record) {
  const { source = name, ranges } = columns.get(name) ?? {};
  const isOptional = schema.optional?.includes(source) || schema.identifiers?.includes(source);
  if (!(source in record) && !isOptional) throw new Error(`Column ${source} is missing.`);
  const value = record[source] ?? null;
  if (kinds.get(name) === "message") return templateOf(String(value ?? ""), templates.get(name));
  if (kinds.get(name) === "figures") return figuresOf(String(value ?? ""), ranges);
  if (kinds.get(name) === "category" || !kinds.has(name)) {
    return typeof value === "boolean" ? (value ? "True" : "False") : String(value ?? "");
  }
  if (value === null) return NaN;
  return kinds.get(name) === "datetime" ? Date.parse(`${value.replace(OFFSET, "")}Z`) / 1000 : value;
}

function timeOf(record) {
  const { name, kind } = history.time;
  if (kind !== "instant" || record[name] === null) return cell(name, record);
  if (!OFFSET.test(record[name])) throw new Error(`Column ${name} needs a UTC offset.`);
  return Date.parse(record[name]) / 1000;
}

function feedsOf(rows) {
  const feeds = {};
  for (const [tensor, names] of Object.entries(schema.inputs)) {
    const cells = rows.flatMap((record) => names.map((name) => cell(name, record)));
    const type = tensor === "text" ? "string" : "float64";
    feeds[tensor] = new ort.Tensor(type, cells, [rows.length, names.length]);
  }
  return feeds;
}

const session = await ort.InferenceSession.create(model);
const results = [];
if (history) {
  const memory = history.tables ? new Memory(history) : new OldMemory(history);
  const keysOf = keysBy(history, schema);
  for (const record of records) {
    const [time, feeds] = [timeOf(record), feedsOf([record])];
    const run = (inputs) => {
      for (const [name, [type, row]] of Object.entries(inputs)) {
        feeds[name] = new ort.Tensor(type, row, [1, row.length]);
      }
      return session.run(feeds);
    };
    results.push(await memory.meet(time, keysOf(time, (name) => cell(name, record)), run));
  }
} else {
  results.push(await session.run(feedsOf(records), ["score", "label"]));
}
const all = (output) => results.flatMap((result) => Array.from(result[output].data, Number));
console.log(JSON.stringify({ score: all("score"), label: all("label") }));
