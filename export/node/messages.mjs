// The rules of FORMAT.md for messages, for a model that was fitted with text=.
const MASK = "<*>";
const SEPARATORS = String.raw` =,;|()[\]{}<>"'`;
const UNSPACED = String.raw`\u0e00-\u0e7f\u2e80-\u9fff\uac00-\ud7af\uff00-\uffef`;
const TOKEN = { 1: new RegExp(`[^${SEPARATORS}]+`, "g"), 2: new RegExp(`[${UNSPACED}]+|[^${SEPARATORS}${UNSPACED}]+`, "g") };
const LONGEST_NAME = { 1: 1, 2: 3 };
const PIECE = /[A-Za-z0-9]+(?:\.[0-9]+)*/g;
const QUOTED = /"[^"]+"|(?<![A-Za-z])'[^']+'/g;
const VARIABLE = /[0-9/\\@]|^(Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$/;
const NUMBER = /^(-?[0-9]{1,15}(?:\.[0-9]{1,15})?)(?:[A-Za-z]{1,3}|%)?[.:]?$/;

const plain = (text) => [...text].slice(0, 1000).join("").replace(/[ \t\r\n]+/g, " ").replace(/^ | $/g, "");
const joined = (text) => text.replace(/<\*>(?:,? <\*>|,<\*>)+/g, MASK);
const tokensIn = (text, rule) => (rule > 1 && text.match(TOKEN[rule])?.[0] === text ? PIECE : TOKEN[rule]);

function masked(message, rule) {
  const text = plain(message);
  return joined(text.replace(tokensIn(text, rule), (token) => (VARIABLE.test(token) ? MASK : token)));
}

function* wider(text, rule) {
  const words = [...text.matchAll(TOKEN[rule])].filter(([word]) => word !== "*");
  if (rule > 1) yield text.replace(QUOTED, ([mark]) => mark + MASK + mark);
  for (let length = 1; length <= LONGEST_NAME[rule]; length++) {
    for (const [first, last] of words.length - length > 2 ? words.slice(length - 1).entries() : []) {
      yield joined(text.slice(0, words[first].index) + MASK + text.slice(last.index + last[0].length));
    }
    for (const { index } of length === 1 && words.length > 2 ? words : []) {
      yield joined(`${text.slice(0, index)}${MASK} ${text.slice(index)}`);
    }
  }
}

// `known` is the set of the column's vocabulary.
export function templateOf(message, known, rule = 1) {
  const text = masked(message, rule);
  return [text, ...wider(text, rule)].find((option) => known.has(option)) ?? text;
}

export function figuresOf(message, ranges, rule = 1) {
  const [text, template] = [plain(message), masked(message, rule)];
  const own = Object.hasOwn(ranges, template) ? ranges[template] : [];
  const parts = (text.match(tokensIn(text, rule)) ?? []).filter((token) => VARIABLE.test(token));
  const beyond = own.map((range, place) => {
    const number = NUMBER.exec(parts[place] ?? "");
    if (!range || !number) return 0;
    const [x, low, high] = [Number(number[1]), ...range].map((n) => Math.sign(n) * Math.log1p(Math.abs(n)));
    const margin = (times) => Math.max(times * (high - low), Math.LN2);
    return Math.max(x - high - margin(1), low - margin(3) - x);
  });
  return Math.max(0, ...beyond);
}
