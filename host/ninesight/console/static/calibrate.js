// The calibration page: a front end to the same wizard as `ninesight calibrate`.

import { createHandler, readForm, requestJson } from "./api.js";
import {
  createDefinitionList, createElement, createNotice, createProgressBar, getElement, playTone, renderChildren, setOptions, setText,
} from "./dom.js";
import { replaceFieldNames } from "./fields.js";
import { capitalizeText, formatCount, formatMetres, formatPercent } from "./format.js";
import { CameraGrid } from "./images.js";

const STEPS = ["cameras", "aim", "poses", "solve", "verify", "distance", "done"];
const grid = new CameraGrid(getElement("calibrate-grid"));
const [form, opticsSelect, sizeLabel] = ["setup", "optics", "optics-size"].map(getElement);
const sizeOptions = [...opticsSelect.options].map((option) => [option.value, option.text]);
const isSensorSelected = () => !sizeOptions.some(([value]) => value === opticsSelect.value);
let wizard = null, options = {}, areOptionsLoaded = false, wasRunning, rigNames, restoredCamera;

function updateSizeField() {
  sizeLabel.hidden = isSensorSelected();
  sizeLabel.control.placeholder = opticsSelect.value === "focal_mm" ? "6" : "3.45";
}

async function startCalibration() {
  const { near, far, only, ...settings } = readForm(form);
  if (!near !== !far) throw new Error("Give both the nearest and the farthest hand, or neither.");
  if (!only && !isSensorSelected() && !sizeLabel.control.value) {
    throw new Error("Give the size of the lens or of a pixel, or choose a sensor.");
  }
  const optics = isSensorSelected() ? { sensor: opticsSelect.value } : { [opticsSelect.value]: sizeLabel.control.valueAsNumber };
  await requestJson("calibration", "POST", { ...settings, ...optics, only: only ? [only] : [], working_distance_mm: near && [near, far] });
  form.elements.restart.checked = false; // it applies to one start, so that Resume keeps the new poses
}

function updateStartButton() {
  form.querySelector("button").textContent = options.saved_poses && !form.elements.restart.checked ? "Resume" : "Start";
}

function restoreSettings({ working_distance_mm, only, sensor, pixel_um, focal_mm, ...settings }) {
  const [near, far] = working_distance_mm ?? [];
  fillForm({ ...settings, near, far });
  restoredCamera = only[0];
  opticsSelect.value = sensor ?? (pixel_um ? "pixel_um" : "focal_mm");
  sizeLabel.control.value = pixel_um ?? focal_mm ?? "";
  updateSizeField();
}

function fillForm(values) {
  for (const [name, value] of Object.entries(values)) if (name !== "restart") form.elements[name].value = value ?? "";
  const details = form.querySelector("details");
  details.open ||= [...details.querySelectorAll("input, select")].some((field) => field.value);
}

opticsSelect.onchange = updateSizeField;
form.elements.restart.onchange = updateStartButton;
form.onsubmit = createHandler(startCalibration);
getElement("advance").onclick = createHandler(() => requestJson("calibration/advance", "POST", { step: wizard.step }));
getElement("stop-wizard").onclick = createHandler(() => requestJson("calibration", "DELETE"));

async function loadOptions() {
  areOptionsLoaded = false;
  options = await requestJson("calibration");
  setOptions(opticsSelect, [...sizeOptions, ...options.sensors.map((name) => [name, `Sensor ${name}`])]);
  const { settings, saved_poses } = options;
  if (settings) restoreSettings(settings);
  if (saved_poses?.count) fillForm({ board: saved_poses.board, long_side_mm: saved_poses.long_side_mm });
  const count = saved_poses?.count;
  const summary = count ? `${formatCount(count, "pose")} ${count === 1 ? "is" : "are"} saved.` : "The saved poses are unreadable.";
  setText(getElement("saved-poses"), summary);
  getElement("saved-poses").hidden = getElement("restart").hidden = !saved_poses;
  updateStartButton();
  areOptionsLoaded = true;
  form.hidden = wasRunning;
}

function renderWizard({ step, instruction, action, notes, pose_count, progress }) {
  const createStep = (name, index) => {
    const className = ["completed", "current", ""][Math.sign(index - STEPS.indexOf(step)) + 1];
    return createElement(`li.${className}`, capitalizeText(name));
  };
  renderChildren(getElement("steps"), step, () => STEPS.slice(0, -1).map(createStep));
  setText(getElement("instruction"), instruction);
  const label = { poses: formatCount(pose_count, "pose"), distance: "Movement detected" }[step];
  renderChildren(getElement("wizard-progress"), [label, progress], () => label && createProgressBar(progress, label));
  const createNote = (note) => createNotice(/^(Verified|Resumed)/.test(note) ? "good" : "warn", replaceFieldNames(note));
  renderChildren(getElement("wizard-notes"), notes, () => notes.map(createNote));
  setText(getElement("advance"), capitalizeText(action));
  getElement("advance").hidden = !action;
}

function renderCoverage({ step, cameras = [], target }) {
  const isAiming = step === "aim";
  const isCapturing = step === "poses" || step === "verify";
  setText(getElement("coverage-legend"), isCapturing ? "green where the board has been" : "tap one to enlarge it");
  const createGauge = ([name, fraction]) => fraction !== null && createElement("span.figure", `${name} ${formatPercent(fraction)}`);
  for (const [name, tile] of grid.tiles) {
    const camera = cameras.find((candidate) => candidate.name === name);
    const coverage = camera && isCapturing ? camera.coverage.flat() : [];
    const gauges = isAiming && camera ? { sharp: camera.sharpness, overlap: camera.overlap } : {};
    renderChildren(tile.overlay, [coverage, gauges, camera?.advice], () => [
      createElement("div.coverage", coverage.map((fraction) => createElement("i", { "--fraction": fraction }))),
      createElement("div.gauges", Object.entries(gauges).map(createGauge)),
      camera?.advice && createElement("span.advice", camera.advice),
    ]);
    setText(tile.detail, camera && (isAiming || isCapturing) ? formatCount(camera.corner_count, "corner") : "");
  }
  // The target has its own diagram, because a camera may be mounted upside down.
  getElement("wizard").style.setProperty("--x", target?.[0] ?? 0.5);
  getElement("wizard").style.setProperty("--y", target?.[1] ?? 0.5);
  getElement("target").hidden = !target;
}

function createResult({ rig_path, backup_path, is_active, figures, warnings }) {
  const backup = backup_path ? ` The previous rig is kept as ${backup_path}.` : "";
  const outcome = is_active ? `Saved, and in use.${backup}` : `The previous rig stays in use. This one is ${rig_path}.`;
  return [
    createElement("h2", warnings.length ? "Weak calibration" : "Good calibration"),
    [...warnings, outcome].map((text) => createNotice(warnings.length ? "warn" : "good", replaceFieldNames(text))),
    createDefinitionList(figures),
  ];
}

function createRigSummary(rig) {
  const formatSize = (sizeMm) => `${sizeMm.map((mm) => mm.toFixed(2)).join(" by ")} mm`;
  const { measured } = rig;
  return [
    createElement("h2", "The rig in use"),
    measured?.weak.map((text) => createNotice("warn", replaceFieldNames(text))),
    createDefinitionList([
      ["Grid", `${rig.rows} by ${rig.cols}`],
      ["Pitch", formatSize(rig.pitch_mm)],
      ["Focal length", `${rig.focal_length_mm.toFixed(3)} mm`],
      ["Sensor", formatSize(rig.sensor_mm)],
      ["Magnification", `${rig.magnification.toFixed(1)} at ${rig.middle_distance_mm.toFixed(0)} mm`],
      ["Working distance", rig.working_distance_mm.map(formatMetres).join(" to ")],
      ["Reprojection", measured ? `${measured.rms_px.toFixed(3)} px RMS over ${measured.poses} poses` : "not measured"],
    ]),
  ];
}

function createOutcome(rig, { result, error }) {
  const summary = result ? createResult(result) : rig && createRigSummary(rig);
  const reportLink = createElement("a.button", { href: "api/calibration/report", target: "_blank" }, "Open the report");
  return [error && createNotice("bad", replaceFieldNames(error)), summary, summary && options.has_report && reportLink];
}

export function renderPage(state) {
  const { rig, calibration } = state;
  if (wizard && calibration.wizard?.pose_count === wizard.pose_count + 1) playTone(880);
  wizard = calibration.wizard;
  const isRunning = Boolean(wizard);
  if (wasRunning !== isRunning) loadOptions().catch(() => (wasRunning = undefined));
  wasRunning = isRunning;
  getElement("wizard").hidden = !isRunning;
  form.hidden = isRunning || !areOptionsLoaded; // otherwise the restored settings could overwrite typed ones
  getElement("calibration").hidden = isRunning || !(rig || calibration.result || calibration.error);
  if (isRunning) renderWizard(wizard);
  else renderChildren(getElement("calibration"), [rig, calibration, options], () => createOutcome(rig, calibration));
  if (rig && !options.settings && rigNames !== String(rig.names)) {
    [form.elements.rows.value, form.elements.cols.value, rigNames] = [rig.rows, rig.cols, String(rig.names)];
  }
  setOptions(form.elements.only, [["", "All cameras"], ...(rig?.is_calibrated ? rig.names : []).map((name) => [name, name])]);
  if (restoredCamera && rig) { // the list of cameras is empty while the wizard has the rig
    if (rig.names.includes(restoredCamera)) fillForm({ only: restoredCamera });
    restoredCamera = undefined;
  }
  grid.renderState(state);
  renderCoverage(wizard ?? {});
}

export const drawPreview = (preview) => grid.drawPreview(preview);
