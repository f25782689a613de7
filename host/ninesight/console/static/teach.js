// The Teach page: recording and reviewing takes. models.js renders its training and model panels.

import { createHandler, readForm, requestJson } from "./api.js";
import { createElement, createHint, createNotice, createPlaceholder, getElement, playTone, renderChildren, setText } from "./dom.js";
import { formatCount } from "./format.js";
import { ViewPair } from "./images.js";
import { renderModels } from "./models.js";

const pair = new ViewPair(getElement("teach-pair"));
const planForm = getElement("plan");
const expandedLabels = new Set();
const takeCards = new Map(); // by key, so that a new take does not reload the other previews
let previousCue;

planForm.onsubmit = createHandler(async () => {
  const plan = readForm(planForm);
  await requestJson("recording", "POST", plan);
  expandedLabels.clear();
  expandedLabels.add(plan.gesture);
  scrollTo(0, 0);
});
getElement("stop-recording").onclick = createHandler(() => requestJson("recording", "DELETE"));

function renderRecording(recording) {
  const isRunning = recording?.is_finished === false;
  [getElement("recording").hidden, planForm.hidden] = [!isRunning, isRunning];
  getElement("recorder").dataset.phase = isRunning ? recording.phase : "";
  const message = recording ? [recording.is_finished && recording.prompt, recording.note].filter(Boolean).join(" ") : "";
  const severity = recording?.phase === "failed" ? "bad" : recording?.note ? "warn" : "good";
  renderChildren(getElement("recording-note"), [message, severity], () => message && createNotice(severity, message));
  if (!isRunning) return;
  const { phase, prompt, remaining_s, duration_s, kept_count, repeats } = recording;
  const cue = { countdown: String(Math.ceil(remaining_s)), recording: "Go" }[phase] ?? "";
  if (cue !== previousCue) cue === "Go" ? playTone(880, 0.3) : playTone(cue ? 440 : 330);
  previousCue = cue;
  setText(getElement("cue"), cue);
  setText(getElement("recording-prompt"), prompt);
  getElement("timer").style.setProperty("--fraction", duration_s && remaining_s / duration_s);
  renderChildren(getElement("take-count"), [kept_count, repeats], () => [
    Array.from({ length: repeats }, (_, index) => createElement(`i.indicator.${index < kept_count ? "good" : ""}`)),
    createElement("span", `${kept_count} of ${repeats} kept`),
  ]);
}

let previewQueue = Promise.resolve();

// Load previews when visible, one at a time: an uncached one takes a second, and a browser has few connections.
const previewObserver = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    previewObserver.unobserve(target);
    previewQueue = previewQueue.then(target.loadPreview);
  }
});

function createTakeCard({ key, label, subject, file_name, event_id, warning }) {
  const deleteTake = () => confirm(`Delete this take of ${label}? It cannot be undone.`) && requestJson(`takes/${key}`, "DELETE");
  const loadPreview = async () => {
    const filmstrip = createElement("img.filmstrip", { src: `api/takes/${key}/preview`, alt: file_name });
    const placeholder = createElement("span.placeholder", "No movement, or no file");
    tile.replaceChildren(await filmstrip.decode().then(() => filmstrip, () => placeholder));
  };
  const tile = createElement("div.tile", { loadPreview }, createElement("span.placeholder", event_id ? "Features only" : "Loading…"));
  if (!event_id) previewObserver.observe(tile);
  const button = createElement("button.quiet", { onclick: createHandler(deleteTake), ariaLabel: `Delete ${file_name}` }, "Delete");
  return createElement("div.take", { title: file_name }, tile, createElement("bdi", subject), button, warning && createNotice("warn", warning));
}

const listSubjects = (takes) => [...new Set(takes.filter((take) => !take.event_id).map((take) => take.subject))];

function createTakeGroup([label, takes]) {
  const subjectCount = listSubjects(takes).length;
  const subjects = subjectCount ? ` · ${subjectCount} ${subjectCount === 1 ? "person" : "people"}` : "";
  const warningCount = takes.filter((take) => take.warning).length;
  const warnings = warningCount ? ` · ${formatCount(warningCount, "warning")}` : "";
  const counts = createElement("span", formatCount(takes.length, "take"), subjects, warnings);
  for (const take of takes) if (!takeCards.has(take.key)) takeCards.set(take.key, createTakeCard(take));
  return createElement(
    "details",
    { open: expandedLabels.has(label), ontoggle: ({ target }) => expandedLabels[target.open ? "add" : "delete"](label) },
    createElement("summary", { focusKey: label }, createElement("strong", createElement("bdi", label)), counts),
    createElement("div.takes", takes.map((take) => takeCards.get(take.key))),
  );
}

function renderSuggestions(id, names) {
  renderChildren(getElement(id), [...new Set(names)], (uniqueNames) => uniqueNames.map((name) => new Option(name)));
}

export function renderPage(state) {
  const { takes, takes_error, csv_path, labels } = state;
  renderRecording(state.recording);
  renderChildren(getElement("takes"), [takes, takes_error], () => {
    if (takes_error) return createNotice("bad", takes_error);
    if (!takes.length) return createPlaceholder("No takes yet", "Name a gesture above, and record it five times.");
    return [[...Map.groupBy(takes, (take) => take.label)].map(createTakeGroup), createHint("Listed in ", createElement("code", csv_path))];
  });
  renderSuggestions("gestures", [...labels, ...takes.map((take) => take.label), "none"]);
  renderSuggestions("people", listSubjects(takes));
  pair.renderState(state);
  renderModels(state);
}

export const drawPreview = (preview) => pair.drawPreview(preview);
