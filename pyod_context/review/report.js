// Filters the queue of findings, keeps the reader's verdicts, and writes them as a CSV file.
"use strict";

const byId = (id) => document.getElementById(id);
const queue = byId("queue");
const findings = [...queue.children].map((item, index) => {
  item.value = index + 1; // A finding keeps its number when others are hidden.
  return { item, ...JSON.parse(item.dataset.finding) };
});

// The verdicts by index of finding: "1" to confirm and "0" to dismiss. They outlast a reload where
// the browser allows storage, which a notebook's frame does not.
const storageKey = `pyod-context ${queue.dataset.digest}`;
let verdicts = {};
try {
  verdicts = JSON.parse(localStorage.getItem(storageKey)) ?? {};
} catch {}

function refresh() {
  const column = byId("column").value;
  const actor = byId("actor").value.trim().toLowerCase();
  // A whole name picks that actor alone, so that "u1" does not also show "u10".
  const isWhole = findings.some(({ actors }) => actors.some((name) => name.toLowerCase() === actor));
  const matches = (name) => (isWhole ? name.toLowerCase() === actor : name.toLowerCase().includes(actor));
  findings.forEach(({ item, columns, actors }, index) => {
    item.hidden = Boolean((column && !columns.includes(column)) || (actor && !actors.some(matches)));
    for (const button of item.querySelectorAll(".verdict button")) {
      button.setAttribute("aria-pressed", button.value === verdicts[index]);
    }
  });
  const nShown = findings.filter(({ item }) => !item.hidden).length;
  const nMarked = Object.keys(verdicts).length;
  byId("status").textContent = `${nShown} of the top ${findings.length} shown, ${nMarked} marked`;
  byId("download").disabled = !nMarked;
}

function mark(index, verdict) {
  if (verdicts[index] === verdict) delete verdicts[index];
  else verdicts[index] = verdict;
  try {
    localStorage.setItem(storageKey, JSON.stringify(verdicts));
  } catch {}
  refresh();
}

function download() {
  // A row in two findings is an anomaly if either is confirmed.
  const lines = new Map();
  for (const verdict of ["0", "1"]) {
    findings.forEach(({ rows }, index) => {
      if (verdicts[index] !== verdict) return;
      for (const [row, line] of Object.entries(rows)) {
        lines.set(row, line + queue.dataset.separator + verdict);
      }
    });
  }
  const text = [queue.dataset.header, ...lines.values(), ""].join("\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = "verdicts.csv";
  link.click();
}

findings.forEach(({ item }, index) => {
  for (const button of item.querySelectorAll(".verdict button")) {
    button.addEventListener("click", () => mark(index, button.value));
  }
});
byId("column").addEventListener("input", refresh);
byId("actor").addEventListener("input", refresh);
byId("download").addEventListener("click", download);
refresh();
