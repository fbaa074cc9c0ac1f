// The update rule of FORMAT.md, for a model that was fitted with time=.
import { inflateSync } from "node:zlib";

const [LAST, EVER, ODDNESS, COUNTS] = [0, 1, 2, 3];
const lateLane = (key) => BigInt.asUintN(64, ~key);

function unpack({ data }, Type) {
  return new Type(Uint8Array.from(inflateSync(Buffer.from(data, "base64"))).buffer);
}

function keyOf(...ids) {
  return ids.reduce((key, id) => {
    const mixed = BigInt.asUintN(64, (key + BigInt(id)) * 0x9e3779b97f4a7c15n);
    return mixed ^ (mixed >> 32n);
  }, 0n);
}

// It never forgets a key. A server that runs for long should drop those with the oldest LAST.
export class Memory {
  constructor(history, schema) {
    this.history = history;
    this.resumed = Infinity;
    this.spans = [Infinity, history.streak_span, ...history.spans];
    this.width = 1 + this.spans.length;
    const sums = unpack(history.entries, Float64Array);
    const entry = (place) => sums.subarray(place * this.width, (place + 1) * this.width);
    const keys = unpack(history.keys, BigUint64Array);
    this.entries = new Map(Array.from(keys, (key, place) => [key, entry(place)]));
    const codes = ({ vocabulary = [] }) => new Map(vocabulary.map((text, i) => [text, i + 1]));
    this.ids = new Map(schema.columns.map((column) => [column.name, codes(column)]));
  }

  // Each track's key, or null. `text` gives a column's value as the `text` input takes it.
  keys(time, text) {
    const id = (name) => {
      if (name === null) return 1;
      if (text(name).trim() === "") return null;
      const ids = this.ids.get(name);
      if (!ids.has(text(name))) ids.set(text(name), ids.size + 1);
      return ids.get(text(name));
    };
    return this.history.tracks.map(({ number, actor, value }) => {
      const ids = [2 * number + (time <= this.history.end ? 2 : 1), id(actor), id(value)];
      return Number.isNaN(time) || ids.includes(null) ? null : keyOf(...ids);
    });
  }

  // One row of the `history` input.
  past(time, keys) {
    const { end } = this.history;
    if (time > end) this.resumed = Math.min(this.resumed, time);
    const pastOf = (key) => {
      const [last, ...sums] = this.entry(key, time);
      if (key === null || time < last) return Array(this.width).fill(NaN);
      const gap = time - last - (last <= end && time > end ? this.resumed - end : 0);
      return [gap, ...sums.map((sum, i) => sum * this.left(time - last, i))];
    };
    const tracks = keys.map((key) =>
      this.isLate(key, time) ? pastOf(lateLane(key)).fill(NaN, 0, COUNTS) : pastOf(key),
    );
    return tracks[0].flatMap((_, column) => tracks.map((past) => past[column]));
  }

  count(time, keys, oddness) {
    const lanes = keys.filter((key) => this.isLate(key, time)).map(lateLane);
    for (const key of [...keys.filter((key) => key !== null), ...lanes]) {
      const [last, ...sums] = this.entry(key, time);
      const now = last > time ? last : time;
      const own = (i) => (EVER + i === ODDNESS ? oddness : 1) * this.left(now - time, i);
      this.entries.set(key, [now, ...sums.map((sum, i) => sum * this.left(now - last, i) + own(i))]);
    }
  }

  entry(key, time) {
    const known = this.entries.get(key);
    if (known && known[LAST] - time <= this.history.patience) return known;
    return [NaN, known?.[EVER] ?? 0, ...this.spans.slice(1).map(() => 0)];
  }

  isLate(key, time) {
    return time < this.entry(key, time)[LAST];
  }

  left(elapsed, sum) {
    return Math.exp(-(elapsed || 0) / this.spans[sum]);
  }
}
