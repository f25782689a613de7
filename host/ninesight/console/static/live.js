// The live page.

import { requestJson } from "./api.js";
import { createElement, createHint, createPlaceholder, createTable, getElement, renderChildren, setText, showToast } from "./dom.js";
import { formatDate, formatMetres, formatPercent, formatReason, formatRecentTime } from "./format.js";
import { CameraGrid, ViewPair, getCameraSeverity } from "./images.js";
import { createExampleButtons, createRelabelButton, getCorrectedLabel } from "./relabel.js";

const [NEAR_FACTOR, FAR_FACTOR] = [0.4, 1.6]; // the slider's limits, relative to those of the working distance
const INPUT_HOLD_MS = 1500; // after user input, in which the polled focus may be outdated
const pair = new ViewPair(getElement("live-pair"));
const grid = new CameraGrid(getElement("live-grid"));
const [slider, autoToggle, stipsToggle] = ["depth", "auto", "stips"].map((name) => getElement(`focus-${name}`));
let limitsMm, inputTimeMs = -Infinity, focusRequests = Promise.resolve(), isRequestQueued = false;

// The slider is linear in disparity, that is, in inverse depth.
const computePosition = (depthMm) => (1 / depthMm - 1 / limitsMm[0]) / (1 / limitsMm[1] - 1 / limitsMm[0]);
const computeDepthMm = (position) => 1 / ((1 - position) / limitsMm[0] + position / limitsMm[1]);

function sendFocus({ target }) {
  if (target === slider) autoToggle.checked = false;
  inputTimeMs = performance.now();
  if (isRequestQueued) return;
  isRequestQueued = true;
  focusRequests = focusRequests.then(() => {
    isRequestQueued = false;
    const focus = { depth_mm: autoToggle.checked ? null : computeDepthMm(slider.valueAsNumber), show_stips: stipsToggle.checked };
    return requestJson("focus", "PUT", focus).catch((error) => showToast("bad", error.message));
  });
}

getElement("focus").oninput = sendFocus;

function renderFocus({ rig, focus }) {
  getElement("focus").hidden = !rig;
  if (!rig) return;
  const [nearMm, farMm] = rig.working_distance_mm;
  limitsMm = [NEAR_FACTOR * nearMm, FAR_FACTOR * farMm];
  const createTick = (mm) => createElement("span.figure", { "--at": computePosition(mm) }, (mm / 1000).toPrecision(2));
  renderChildren(getElement("focus-ticks"), limitsMm, () => [
    createElement("b", { "--from": computePosition(nearMm), "--to": computePosition(farMm) }),
    [nearMm / 2, nearMm, farMm].map(createTick),
  ]);
  if (performance.now() - inputTimeMs < INPUT_HOLD_MS) return;
  [autoToggle.checked, stipsToggle.checked] = [focus.depth_mm === null, focus.show_stips];
  if (focus.depth_mm) slider.value = computePosition(focus.depth_mm);
}

function renderEvents(state) {
  const { events, labels } = state;
  const correctedLabels = events.map((event) => getCorrectedLabel(state, event));
  renderChildren(getElement("events"), [events, labels, correctedLabels, state.relabelable_ids, formatDate(Date.now())], () => {
    const gestures = labels.filter((label) => label !== "none");
    const advice = gestures.length ? `The model knows ${gestures.join(", ")}.` : "There is no model.";
    if (!events.length) return createPlaceholder("No gesture yet", advice);
    return events.map((event) =>
      createElement(
        "li",
        createElement("strong", createElement("bdi", event.label)),
        createRelabelButton(state, event),
        createElement("span.figure", `${formatRecentTime(event.time)} · ${formatMetres(event.depth_mm)} · ${formatPercent(event.score)}`),
        createElement("i.score", { "--fraction": event.score }),
      ),
    );
  });
}

function renderMovements(state) {
  const { movements } = state;
  const createItem = (movement) => {
    const match = movement.best_label && [" · ", createElement("bdi", movement.best_label), ` ${formatPercent(movement.score)}`];
    const details = createElement("span", createElement("strong", formatReason(movement.reason)), match);
    return createElement("li", details, createElement("span.figure", formatRecentTime(movement.time)), createExampleButtons(state, movement));
  };
  getElement("movements-section").hidden = !movements.length;
  const keys = movements.map((movement) => [movement.id, getCorrectedLabel(state, movement)]);
  renderChildren(getElement("movements"), keys, () => movements.map(createItem));
}

function createCameraRows([name, camera]) {
  const measurements = [camera.fps.toFixed(1), camera.skew_ms.toFixed(1).replace("-0.0", "0.0"), camera.age_ms.toFixed(0)];
  const cells = [...measurements.map((text) => (camera.live ? text : "–")), camera.dropped];
  const nameCell = createElement("td", createElement(`i.indicator.${getCameraSeverity(camera)}`), createElement("bdi", name));
  return [
    createElement("tr", nameCell, cells.map((text) => createElement("td.figure", text))),
    camera.fault && createElement("tr.fault", createElement("td", { colSpan: 5 }, camera.fault)),
  ];
}

function renderCameras({ cameras, health }) {
  renderChildren(getElement("cameras"), [cameras, health.dropped], () => {
    const rows = Object.entries(cameras).map(createCameraRows);
    const dropped = Object.entries(health.dropped).map(([reason, count]) => `${count} ${reason.replaceAll("_", " ")}`);
    return [
      rows.length ? createTable(["Camera", "fps", "Skew ms", "Age ms", "Drops"], rows) : createPlaceholder("No cameras"),
      dropped.length > 0 && createHint(`Frames dropped since the start: ${dropped.join(", ")}.`),
    ];
  });
}

export function renderPage(state) {
  renderFocus(state);
  renderEvents(state);
  renderMovements(state);
  renderCameras(state);
  pair.renderState(state);
  grid.renderState(state);
}

export function drawPreview(preview) {
  pair.drawPreview(preview);
  grid.drawPreview(preview);
  const depthMm = limitsMm && preview.pair?.depth_mm;
  if (depthMm && autoToggle.checked) slider.value = computePosition(depthMm);
  setText(getElement("focus-value"), formatMetres(depthMm && (autoToggle.checked ? depthMm : computeDepthMm(slider.valueAsNumber))));
}
