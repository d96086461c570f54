"use strict";
const page = JSON.parse(document.getElementById("contents").textContent);
const cards = [...document.querySelectorAll(".card")];
const clipOf = (card) => page.clips[card.dataset.clip];
const keyOf = (clip) => `${clip.split}/${clip.fname}`;
const same = (first, second) => first.length === second.length && first.every((label) => second.includes(label));

// Corrections. `applied` are the rows that stage 00 has seen, and `edits` those made in this browser since.

const applied = Object.fromEntries(page.applied.map((row) => [keyOf(row), row]));
let edits = {};
let storageWorks = true;
let downloaded = true;

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    storageWorks = false; // a browser may deny storage to a local file
  }
}

function restore() {
  if (storageWorks) withStorage((storage) => (edits = JSON.parse(storage.getItem(page.storageKey)) ?? {}));
}

// No labels drops the clip, and null takes the edit back.
function decide(clip, labels) {
  restore(); // another tab may have edits of its own
  const key = keyOf(clip);
  if (labels === null) delete edits[key];
  else {
    const was = applied[key]?.was ?? clip.labels.join(",");
    edits[key] = { split: clip.split, fname: clip.fname, labels, was, checksum: clip.checksum };
  }
  withStorage((storage) => storage.setItem(page.storageKey, JSON.stringify(edits)));
  downloaded = false;
  refresh();
}

function labelsOf(clip) {
  return edits[keyOf(clip)]?.labels ?? clip.labels;
}

function add(clip, label) {
  decide(clip, page.single ? [label] : [...new Set([...labelsOf(clip), label])].sort());
}

function allRows() {
  const rows = { ...applied };
  for (const [key, edit] of Object.entries(edits)) {
    rows[key] = { ...edit, labels: edit.labels.join(","), drop: edit.labels.length ? "" : "yes" };
  }
  return Object.values(rows);
}

function csvCell(text) {
  const inert = page.formulaStarts.includes(text[0]) ? `'${text}` : text;
  return /[",;|\t\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function download() {
  const lines = [page.columns, ...allRows().map((row) => page.columns.map((name) => row[name]))];
  const text = lines.map((cells) => `${cells.map(csvCell).join(",")}\n`).join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })); // the mark tells Excel it is UTF-8
  Object.assign(document.createElement("a"), { href, download: "corrections.csv" }).click();
  downloaded = true;
}

// Showing them

function show(card) {
  const clip = clipOf(card), labels = labelsOf(clip), edited = keyOf(clip) in edits;
  const chips = () => [...card.querySelectorAll(".chip")];
  for (const label of labels.filter((label) => !chips().some((chip) => chip.dataset.label === label))) {
    const chip = Object.assign(document.createElement("button"), { className: "chip", textContent: label });
    chip.dataset.label = label;
    card.querySelector("input").before(chip);
  }
  for (const chip of chips()) chip.setAttribute("aria-pressed", labels.includes(chip.dataset.label));
  const verdict = !labels.length ? "dropped" : same(labels, clip.labels) ? "confirmed" : "relabelled";
  card.dataset.verdict = card.querySelector("output").textContent = edited ? verdict : "";
  for (const button of card.querySelectorAll("[data-action]")) button.hidden = edited !== (button.dataset.action === "undo");
}

function refresh() {
  cards.forEach(show);
  const counts = [[Object.keys(edits).length, "new"], [page.applied.length, "applied"]].filter(([n]) => n);
  document.getElementById("tally").textContent = counts.map((parts) => parts.join(" ")).join(", ");
  document.getElementById("download").disabled = !counts.length;
}

// Listening

const player = Object.assign(new Audio(), { id: "player" });
let playing = null;

function stop() {
  player.pause();
  playing?.classList.remove("playing");
  playing?.querySelector(".played").removeAttribute("style");
  playing = null;
}

function play(card) {
  const again = card === playing;
  stop();
  if (again) return;
  playing = card;
  card.classList.add("playing");
  player.src = clipOf(card).sound;
  player.play().catch((error) => {
    if (error.name === "AbortError") return; // another clip was started first
    card.querySelector(".length").textContent = "This browser cannot play Opus";
    stop();
  });
}

player.onended = stop;
player.ontimeupdate = () => {
  if (playing) playing.querySelector(".played").style.width = `${(100 * player.currentTime) / player.duration}%`;
};

// Wiring

for (const card of cards) {
  const clip = clipOf(card), input = card.querySelector("input");
  if (clip.picture) card.querySelector("img").src = clip.picture;
  else card.querySelector("img").alt = "No stored features";
  if (!clip.sound) Object.assign(card.querySelector(".play"), { disabled: true, title: "The audio has moved or changed" });
  card.onclick = (event) => {
    const button = event.target.closest("button");
    if (!button) return;
    const { action, label } = button.dataset;
    if (button.matches(".play")) play(card);
    else if (action) decide(clip, { use: [label], keep: clip.labels, drop: [], undo: null }[action]);
    else if (page.single || !labelsOf(clip).includes(label)) add(clip, label);
    else decide(clip, labelsOf(clip).filter((other) => other !== label));
  };
  input.oninput = () => input.setCustomValidity("");
  input.onchange = () => {
    const typed = input.value.trim();
    const label = page.classes.find((name) => name === typed) ?? page.classes.find((name) => name.toLowerCase() === typed.toLowerCase());
    if (label) {
      input.value = "";
      add(clip, label);
    } else if (typed) {
      input.setCustomValidity("Choose a class from the list.");
      input.reportValidity();
    }
  };
}
for (const button of document.querySelectorAll(".more")) button.onclick = () => button.remove();
document.getElementById("classes").append(...page.classes.map((name) => new Option("", name)));
document.getElementById("download").onclick = download;
document.body.append(player);
addEventListener("storage", () => (restore(), refresh()));
addEventListener("beforeunload", (event) => storageWorks || downloaded || event.preventDefault());
restore();
refresh();
