// Score with onnxruntime-web: node serve.mjs model.onnx records.json
// The records are a JSON list of objects. Events must be in order of time.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import protobuf from "protobufjs";
import { daysBetween, field, parse, readerOf } from "./cells.mjs";
import { keysBy, Memory } from "./history.mjs";

const model = readFileSync(process.argv[2]);
const records = parse(readFileSync(process.argv[3], "utf8"));

// onnxruntime-web does not expose a model's metadata, so read that one field of the file.
const { root } = protobuf.parse(`syntax = "proto3";
  message Entry { string key = 1; string value = 2; }
  message Model { repeated Entry metadata = 14; }`);
const { metadata } = root.lookupType("Model").decode(model);
const entry = (name) => JSON.parse(metadata.find(({ key }) => key === name)?.value ?? "null");
const [schema, history] = [entry("schema"), entry("history")];
if (schema.inputs.codes || schema.reductions) throw new Error("Export this model with inputs='raw'.");
const readers = new Map(schema.columns.map((column) => [column.name, readerOf(column)]));
const sources = new Map(schema.columns.map(({ name, source = name }) => [name, source]));
const optional = new Set([...(schema.optional ?? []), ...(schema.identifiers ?? [])]);
const asIdentifier = readerOf({ kind: "category" });
const spans = new Map(schema.columns.filter(({ kind }) => kind === "span").map((span) => [span.name, span]));

function cell(name, record) {
  if (spans.has(name)) return daysBetween(cell(spans.get(name).start, record), cell(spans.get(name).source, record));
  const source = sources.get(name) ?? name;
  return (readers.get(name) ?? asIdentifier)(field(record, source, optional.has(source)));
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
  if (!history.tables) throw new Error("This file has format 2 or 3. Export its detector again.");
  const memory = new Memory(history);
  const [keysOf, timeOf] = [keysBy(history, schema), readerOf(history.time)];
  for (const record of records) {
    const [time, feeds] = [timeOf(field(record, history.time.name)), feedsOf([record])];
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
