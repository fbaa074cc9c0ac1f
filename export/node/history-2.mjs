// The update rule of formats 2 and 3, whose graphs leave it to the server.
import { entriesOf, lateLane } from "./history.mjs";

const [LAST, EVER, ODDNESS, COUNTS] = [0, 1, 2, 3];

export class OldMemory {
  constructor(history) {
    this.history = history;
    this.resumed = Infinity;
    this.spans = [Infinity, history.streak_span, ...history.spans];
    this.width = 1 + this.spans.length;
    this.entries = new Map(entriesOf(history));
  }

  async meet(time, keys, run) {
    const outputs = await run({ history: ["float32", this.past(time, keys)] });
    this.count(time, keys, outputs.oddness.data[0]);
    return outputs;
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
