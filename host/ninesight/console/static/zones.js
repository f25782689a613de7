// The Zones page: a plan view of the ground, on which zones are drawn among the positions of recent events.

import { createHandler, readForm, requestJson } from "./api.js";
import { createDefinitionList, createElement, createHint, getElement, renderChildren, showToast } from "./dom.js";
import { formatMetres, formatTime } from "./format.js";

const RANGE_FACTOR = 1.15; // the map's depth, relative to the far working distance
const SNAP_MM = 10;
const MIN_DRAG_PX = 8;
const FIELDS = ["left", "right", "near", "far"];
const [map, form, draftNode] = ["zone-map", "zone-form", "zone-draft"].map(getElement);
let extent, dragStart, state;

const clampFraction = (fraction) => Math.min(Math.max(fraction, 0), 1);
const computeLeft = (xMm) => clampFraction(0.5 + xMm / extent.widthMm);
const computeBottom = (zMm) => clampFraction(zMm / extent.depthMm);

/** CSS variables for a rectangle. An omitted range is unbounded. */
function computeBox({ x_mm, z_mm }) {
  const [left, right] = x_mm?.map(computeLeft) ?? [0, 1];
  const [near, far] = z_mm?.map(computeBottom) ?? [0, 1];
  return { "--left": left, "--right": right, "--near": near, "--far": far };
}

function readRanges() {
  const { left, right, near, far } = readForm(form);
  const readRange = (...limits) => (limits.every((limit) => limit === undefined) ? null : limits);
  return { x_mm: readRange(left, right), z_mm: readRange(near, far) };
}

function renderDraft() {
  const ranges = readRanges();
  draftNode.hidden = !ranges.x_mm && !ranges.z_mm;
  for (const [name, value] of Object.entries(computeBox(ranges))) draftNode.style.setProperty(name, value);
  getElement("delete-zone").hidden = !state.zones.some(({ name }) => name === form.elements.name.value);
}

function fillRanges({ x_mm, z_mm }) {
  const limits = [...(x_mm ?? ["", ""]), ...(z_mm ?? ["", ""])];
  FIELDS.forEach((name, index) => (form.elements[name].value = limits[index]));
  renderDraft();
}

function selectZone(zone) {
  form.elements.name.value = zone.name;
  for (const box of form.querySelectorAll("[type=checkbox]")) box.checked = zone.gestures.includes(box.value);
  fillRanges(zone);
}

function resetForm() {
  form.reset();
  renderDraft();
}

function computePositionMm({ clientX, clientY }) {
  const { left, bottom, width, height } = map.getBoundingClientRect();
  const position = [(clampFraction((clientX - left) / width) - 0.5) * extent.widthMm, clampFraction((bottom - clientY) / height) * extent.depthMm];
  return position.map((mm) => SNAP_MM * Math.round(mm / SNAP_MM));
}

map.onpointerdown = (event) => {
  dragStart = event;
  map.setPointerCapture(event.pointerId);
};
map.onpointermove = (event) => {
  if (!dragStart || Math.hypot(event.clientX - dragStart.clientX, event.clientY - dragStart.clientY) < MIN_DRAG_PX) return;
  const corners = [dragStart, event].map(computePositionMm);
  const [x_mm, z_mm] = [0, 1].map((axis) => corners.map((corner) => corner[axis]).sort((a, b) => a - b));
  fillRanges({ x_mm, z_mm });
};
map.onlostpointercapture = () => (dragStart = null);

form.oninput = renderDraft;
form.onsubmit = createHandler(async () => {
  const ranges = readRanges();
  if (Object.values(ranges).some((range) => range?.includes(undefined))) throw new Error("Give both ends of a range, or neither.");
  if (!ranges.x_mm && !ranges.z_mm) throw new Error("Drag a rectangle on the map, or type its limits.");
  const gestures = [...form.querySelectorAll(":checked")].map((box) => box.value);
  await requestJson("zones", "PUT", { name: form.elements.name.value, ...ranges, gestures });
  resetForm();
  showToast("good", "Saved, and in use.");
});
// Typing the name of an existing zone must not silently lift its restrictions.
form.elements.name.addEventListener("input", ({ target }) => {
  const gestures = state.zones.find(({ name }) => name === target.value.trim())?.gestures ?? [];
  for (const box of form.querySelectorAll("[type=checkbox]")) box.checked ||= gestures.includes(box.value);
});
getElement("delete-zone").onclick = createHandler(async () => {
  await requestJson("zones", "DELETE", { name: form.elements.name.value });
  resetForm();
});

function renderMap({ rig, zones, events, movements }) {
  const depthMm = RANGE_FACTOR * rig.working_distance_mm[1];
  const viewRatio = rig.sensor_mm[0] / rig.focal_length_mm; // the view's width over its distance
  extent = { depthMm, widthMm: depthMm * Math.min(Math.max(viewRatio, 0.8), 2) };
  map.style.setProperty("--aspect", extent.widthMm / depthMm);
  const located = [...movements, ...events].filter((event) => event.position_mm);
  const createDot = ({ event, label, best_label, time, position_mm: [x, , z] }) => {
    const title = `${label ?? best_label} at ${formatTime(time)}`;
    return createElement(`i.position.${event === "gesture" ? "good" : "warn"}`, { "--left": computeLeft(x), "--near": computeBottom(z), title });
  };
  renderChildren(getElement("zone-layers"), [rig, zones, located.map(({ id }) => id)], () => [
    createElement("div.view-field", { "--half": (viewRatio * depthMm) / extent.widthMm / 2 }),
    createElement("div.box.working-range", computeBox({ z_mm: rig.working_distance_mm }), rig.working_distance_mm.toReversed().map((mm) => createElement("span.figure", formatMetres(mm)))),
    zones.map((zone) => createElement("div.box.zone", computeBox(zone), createElement("bdi", zone.name))),
    located.map(createDot),
    createElement("span.rig-marker", "rig"),
  ]);
}

function renderZoneList({ zones }, labels) {
  const formatRange = (limits) => (limits ? `${limits[0]} to ${limits[1]}` : "any");
  const createEntry = (zone) =>
    createElement(
      "button.row",
      { onclick: () => selectZone(zone), focusKey: zone.name },
      createElement("strong", createElement("bdi", zone.name)),
      createElement("span", `x ${formatRange(zone.x_mm)}, z ${formatRange(zone.z_mm)} mm`),
    );
  const describeRule = (label) => {
    const names = zones.filter(({ gestures }) => gestures.includes(label)).map(({ name }) => name);
    return [label, names.length ? `only in ${names.join(" or ")}` : "anywhere"];
  };
  renderChildren(getElement("zone-list"), [zones, labels], () => [
    zones.length ? zones.map(createEntry) : createHint("There is no zone yet."),
    createDefinitionList(labels.map(describeRule)),
  ]);
}

export function renderPage(newState) {
  state = newState;
  const { rig, zones, cameras } = state;
  getElement("zone-unavailable").hidden = Boolean(rig);
  getElement("zone-editor").hidden = !rig;
  if (!rig) return;
  getElement("zone-no-depth").hidden = rig.names.length > 1 || "depth" in cameras;
  const labels = [...new Set([...state.labels, ...zones.flatMap(({ gestures }) => gestures)])].filter((label) => label !== "none");
  const createCheckbox = (value) => createElement("label.check", createElement("input", { type: "checkbox", value }), createElement("bdi", value));
  renderChildren(getElement("zone-gestures"), labels, () => labels.map(createCheckbox));
  renderMap(state);
  renderZoneList(state, labels);
}
