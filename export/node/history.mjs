// The memory of FORMAT.md, for a model that was fitted with time=. The graph does the arithmetic.
import { inflateSync } from "node:zlib";

export const lateLane = (key) => BigInt.asUintN(64, ~key);

export function unpack({ data }, Type) {
  return new Type(Uint8Array.from(inflateSync(Buffer.from(data, "base64"))).buffer);
}

// A table of the file as [key, entry] pairs.
export function entriesOf({ keys, entries }) {
  const [numbers, width] = [unpack(entries, Float64Array), entries.shape[1]];
  const entry = (place) => numbers.subarray(place * width, (place + 1) * width);
  return Array.from(unpack(keys, BigUint64Array), (key, place) => [key, entry(place)]);
}

// Gives each track's key, or null. `text` gives a column's value as the `text` input takes it.
export function keysBy({ tracks, end, aliases = [] }, schema) {
  const codes = ({ vocabulary = [] }) => new Map(vocabulary.map((text, i) => [text, i + 1]));
  const known = new Map(schema.columns.map((column) => [column.name, codes(column)]));
  for (const { name, ids } of aliases) {
    const later = [...known.get(name).keys()].slice(-ids.shape[0]);
    unpack(ids, BigInt64Array).forEach((id, place) => known.get(name).set(later[place], id));
  }
  const mix = (key, id) => {
    const mixed = BigInt.asUintN(64, (key + BigInt(id)) * 0x9e3779b97f4a7c15n);
    return mixed ^ (mixed >> 32n);
  };
  return (time, text) => {
    const id = (name) => {
      if (name === null) return 1;
      if (text(name).trim() === "") return null;
      const ids = known.get(name) ?? known.set(name, new Map()).get(name);
      if (!ids.has(text(name))) ids.set(text(name), ids.size + 1);
      return ids.get(text(name));
    };
    return tracks.map(({ actor, value }, number) => {
      const ids = [2 * number + (time <= end ? 2 : 1), id(actor), id(value)];
      return Number.isNaN(time) || ids.includes(null) ? null : ids.reduce(mix, 0n);
    });
  };
}

// It never forgets a key. A server that runs for long should drop those with the oldest time.
export class Memory {
  constructor(history) {
    this.history = history;
    this.entries = new Map(history.tables.flatMap(entriesOf));
    this.pauses = history.pauses;
    this.latest = history.end;
  }

  // Score and count one event. `run` takes further inputs, as [type, numbers], and gives outputs.
  async meet(time, keys, run) {
    const widths = this.history.tracks.map(({ width }) => width);
    const every = [...keys, ...keys.map((key) => (key === null ? null : lateLane(key)))];
    const entries = every.map((key, place) => {
      const none = Array(widths[place % keys.length]).fill(key === null ? NaN : 0);
      return Array.from(this.entries.get(key) ?? none.fill(NaN, 0, 1));
    });
    if (!Number.isNaN(time)) this.notePause(time);
    const paused = keys.map((_, track) => this.paused(entries[track][0], time));
    const outputs = await run({
      times: ["float64", [time, ...paused]],
      entries: ["float64", entries.flat()],
    });
    let start = 0;
    every.forEach((key, place) => {
      const entry = outputs.new_entries.data.slice(start, (start += entries[place].length));
      if (key !== null && !Number.isNaN(entry[0])) this.entries.set(key, entry);
    });
    return outputs;
  }

  notePause(time) {
    const [{ end, longest_lull }, last] = [this.history, this.pauses.at(-1)];
    if (last && Math.max(last[0], end) < time && time < last[1]) this.latest = last[1] = time;
    const isLong = time - this.latest > (longest_lull ?? Infinity);
    if (time > this.latest && (isLong || this.latest <= end)) this.pauses.push([this.latest, time]);
    this.latest = Math.max(this.latest, time);
  }

  paused(from, to) {
    const overlap = ([start, stop]) => Math.max(Math.min(stop, to) - Math.max(start, from), 0) || 0;
    return this.pauses.reduce((sum, pause) => sum + overlap(pause), 0);
  }
}
