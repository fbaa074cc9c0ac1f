// The rule of FORMAT.md for messages, for a model that was fitted with text=.
const MASK = "<*>";
const TOKEN = /[^ =,;|()[\]{}<>"']+/g;
const VARIABLE = /[0-9/\\@]|^(Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$/;
const NUMBER = /^(-?[0-9]{1,15}(?:\.[0-9]{1,15})?)(?:[A-Za-z]{1,3}|%)?[.:]?$/;

const plain = (text) => [...text].slice(0, 1000).join("").replace(/[ \t\r\n]+/g, " ").replace(/^ | $/g, "");
const joined = (text) => text.replace(/<\*>(?:,? <\*>|,<\*>)+/g, MASK);
const masked = (text) => joined(plain(text).replace(TOKEN, (token) => (VARIABLE.test(token) ? MASK : token)));

// `known` is the set of the column's vocabulary.
export function templateOf(message, known) {
  const text = masked(message);
  const words = [...text.matchAll(TOKEN)].filter(([word]) => word !== "*");
  const replaced = words.map(({ 0: word, index }) => text.slice(0, index) + MASK + text.slice(index + word.length));
  const inserted = words.map(({ index }) => `${text.slice(0, index)}${MASK} ${text.slice(index)}`);
  const wider = [...(words.length > 3 ? replaced : []), ...(words.length > 2 ? inserted : [])];
  return [text, ...wider.map(joined)].find((option) => known.has(option)) ?? text;
}

export function figuresOf(message, ranges) {
  const own = Object.hasOwn(ranges, masked(message)) ? ranges[masked(message)] : [];
  const parts = (plain(message).match(TOKEN) ?? []).filter((token) => VARIABLE.test(token));
  const beyond = own.map((range, place) => {
    const number = NUMBER.exec(parts[place] ?? "");
    if (!range || !number) return 0;
    const [x, low, high] = [Number(number[1]), ...range].map((n) => Math.sign(n) * Math.log1p(Math.abs(n)));
    const margin = (times) => Math.max(times * (high - low), Math.LN2);
    return Math.max(x - high - margin(1), low - margin(3) - x);
  });
  return Math.max(0, ...beyond);
}
