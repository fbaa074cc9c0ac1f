// From JSON's values to cells, as FORMAT.md specifies.
import { isIPv6 } from "node:net";
import { figuresOf, templateOf } from "./messages.mjs";

const GAPS = new Set(["", "-", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "<na>", "?", "\\n"]);
const TRUTH = new Map([["true", "1"], ["false", "0"]]);
const SECONDS = new Map([["s", 1], ["ms", 1e-3], ["us", 1e-6], ["ns", 1e-9]]);
const ISO = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(\.\d+)?)?(Z|[+-]\d\d(?::?\d\d)?)?$/;
const UNREADABLE = -Infinity;
const [HOUR, DAY] = [3600, 86400];

// JavaScript would round a long ID, so whole numbers of 16 digits or more are parsed as text.
export function parse(json) {
  const quoted = (token) => (/^-?\d{16,}$/.test(token) ? `"${token}"` : token);
  return JSON.parse(json.replace(/^\ufeff/, "").replace(/"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g, quoted));
}

// A dotted name reaches into nested objects, whose own fields may be absent.
export function field(record, name, isOptional) {
  if (Object.hasOwn(record, name)) return record[name];
  const [outer, ...inner] = String(name).split(".");
  if (inner.length && Object.hasOwn(record, outer)) return field(record[outer] ?? {}, inner.join("."), true);
  if (!isOptional) throw new Error(`Column ${name} is missing.`);
  return null;
}

const textOf = (value) => (typeof value === "boolean" ? (value ? "True" : "False") : String(value ?? ""));
const plain = (text) => (TRUTH.get(text.trim().toLowerCase()) ?? text.trim()).replace(/^(-?(0|[1-9]\d*))\.0+$/, "$1");

// Gives a category as its vocabulary spells it, and anything else as a number.
export function readerOf(column) {
  const known = new Set(column.vocabulary);
  if (column.kind === "message") return (value) => templateOf(textOf(value), known, column.rule);
  if (column.kind === "figures") return (value) => figuresOf(textOf(value), column.ranges, column.rule);
  if (column.kind === "category") {
    const respelled = new Map([...known].reverse().map((text) => [plain(text), text]));
    return (value) => (known.has(textOf(value)) ? textOf(value) : respelled.get(plain(textOf(value))) ?? plain(textOf(value)));
  }
  if (column.kind === "network") return (value) => networkOf(textOf(value).trim());
  const read = { datetime: wallClock, instant }[column.kind] ?? ((_, text) => Number(text));
  return (value) => {
    const text = plain(textOf(value));
    if (GAPS.has(text.toLowerCase()) || column.placeholders?.includes(text)) return NaN;
    const number = read(column, text);
    if (!Number.isNaN(number)) return number;
    // With a digit, it may be an amount or a date in another spelling.
    if (/\d/.test(text)) throw new Error(`Cannot read ${text} in column ${column.name}.`);
    return UNREADABLE;
  };
}

// The cell of a `span`, from those of its two datetimes.
export function daysBetween(start, end) {
  return Number.isFinite(end - start) ? (end - start) / DAY : NaN;
}

function networkOf(text) {
  const ipv4 = /^(?:::ffff:)?(\d{1,3}\.\d{1,3}\.\d{1,3})\.\d{1,3}$/i.exec(text);
  if (ipv4) return `${ipv4[1]}.0/24`;
  if (!isIPv6(text)) return "";
  const address = text.split("%")[0].replace(/\d+(\.\d+){3}$/, "0:0");
  const [head, tail = []] = address.split("::").map((part) => part.split(":").filter(Boolean));
  const groups = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail];
  return `${groups.slice(0, 4).map((group) => parseInt(group, 16).toString(16)).join(":")}::/64`;
}

function wallClock(column, text) {
  const [written, offset] = timeOf(column, text);
  if (offset === null) return written;
  if (column.zone) return written - offset + offsetAt(column.zone, written - offset);
  const usual = column.offsets?.at(-1) ?? offset;
  return Math.abs(offset - usual) > HOUR ? written - offset + usual : written;
}

// The hour that clocks repeat is taken for its first pass.
function instant(column, text) {
  const [written, offset] = timeOf(column, text);
  if (offset !== null) return written - offset;
  if (!column.zone) throw new Error(`Column ${column.name} needs a UTC offset.`);
  const [before, after] = [written - DAY, written + DAY].map((time) => offsetAt(column.zone, time));
  return written - (offsetAt(column.zone, written - before) === before ? before : after);
}

// The seconds as written, and any offset.
function timeOf({ format }, text) {
  const [, date, clock = "00:00", fraction = "0", zone] = ISO.exec(text) ?? [];
  if (!date) return SECONDS.has(format) ? [Number(text) * SECONDS.get(format), 0] : [NaN, null];
  return [Date.parse(`${date}T${clock}Z`) / 1000 + Number(fraction), zone ? offsetOf(zone) : null];
}

function offsetOf(text) {
  const [, sign, hours = 0, minutes = 0] = /([+-])(\d\d):?(\d\d)?/.exec(text) ?? [];
  return (sign === "-" ? -1 : 1) * (hours * HOUR + minutes * 60);
}

const clocks = new Map();

function offsetAt(timeZone, seconds) {
  if (/^[+-]/.test(timeZone)) return offsetOf(timeZone);
  if (!clocks.has(timeZone)) clocks.set(timeZone, new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" }));
  return offsetOf(clocks.get(timeZone).format(seconds * 1000));
}
