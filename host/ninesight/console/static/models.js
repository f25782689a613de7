// Training, its held-out result, deployment and rollback.

import { createHandler, requestJson } from "./api.js";
import { createElement, createHint, createNotice, createPlaceholder, createProgressBar, getElement, renderChildren, showToast } from "./dom.js";
import { formatCount, formatDateTime } from "./format.js";

const MAX_LISTED_MODELS = 8;
const filterGestures = (labels) => labels.filter((label) => label !== "none");
const stopButton = createElement("button", { onclick: createHandler(() => requestJson("training", "DELETE")) }, "Stop");
const progressNode = createElement("div");
let selectedKey, trainedKey;

function renderTraining({ training, takes }) {
  const isRunning = training?.phase === "running";
  const error = training?.phase === "failed" && training.message;
  if (isRunning) renderChildren(progressNode, training, () => createProgressBar(training.progress, training.message));
  const gestureCount = filterGestures([...new Set(takes.map((take) => take.label))]).length;
  renderChildren(getElement("training"), [isRunning, error, takes.length, gestureCount], () => {
    if (isRunning) return [progressNode, stopButton];
    const dataset = `${formatCount(takes.length, "take")} of ${formatCount(gestureCount, "gesture")}`;
    return [
      error && createNotice("bad", error),
      createElement("p", `${dataset}. The model in use stays until you deploy.`),
      createElement("button.primary", { disabled: !gestureCount, onclick: createHandler(() => requestJson("training", "POST")) }, "Train"),
    ];
  });
}

function describeError({ actual, predicted, count }) {
  return `${actual} was ${predicted === "none" ? "missed" : `recognised as ${predicted}`} in ${formatCount(count, "take")}.`;
}

/** `confusion` maps each actual label to the count of each predicted label. */
function createConfusionMatrix(confusion) {
  const rows = Object.entries(confusion).map(([actual, counts]) => [actual, new Map(Object.entries(counts))]);
  const labels = [...new Set([...Object.keys(confusion), ...rows.flatMap(([, counts]) => [...counts.keys()])])];
  const errors = rows
    .flatMap(([actual, counts]) => [...counts].map(([predicted, count]) => ({ actual, predicted, count })))
    .filter(({ actual, predicted, count }) => count && predicted !== actual)
    .sort((a, b) => b.count - a.count);
  const createRow = ([actual, counts]) => {
    const total = [...counts.values()].reduce((sum, count) => sum + count, 0);
    const createCell = (predicted) => {
      const count = counts.get(predicted) ?? 0;
      const properties = { "--fraction": count / total, title: `${actual} recognised as ${predicted}` };
      return createElement(`td.figure.${predicted === actual ? "good" : "bad"}`, properties, count || "");
    };
    const heading = createElement("th", { scope: "row" }, createElement("bdi", actual));
    return createElement("tr", heading, labels.map(createCell));
  };
  const columnHeadings = labels.map((label) => createElement("th.column", { scope: "col" }, createElement("bdi", label)));
  const header = createElement("tr", createElement("th", "performed ↓ recognised →"), columnHeadings);
  return [
    createElement("div.scroll", createElement("table.matrix", header, rows.map(createRow))),
    errors.length ? errors.slice(0, 3).map((error) => createHint(describeError(error))) : createHint("No gestures were confused."),
  ];
}

// Rounded down, so that 99.6% never reads as 100%. The epsilon absorbs floating-point error.
const formatAccuracy = (fraction) => `${Math.floor(100 * fraction + 1e-9)}%`;

function createEvaluation({ held_out, takes, labels }) {
  if (!held_out) {
    const reason = takes ? "There were too few takes to hold any out." : "It was trained elsewhere.";
    return createHint(`${reason} It knows ${filterGestures(labels).join(", ")}.`);
  }
  const isBySubject = held_out.by === "subject";
  const untestedLabels = filterGestures(labels).filter((label) => !Object.hasOwn(held_out.confusion, label));
  const method = createElement("span", `correct on held-out ${isBySubject ? "people" : "takes"}`);
  return [
    createElement("p.accuracy", createElement("strong.figure", formatAccuracy(held_out.accuracy)), method),
    createConfusionMatrix(held_out.confusion),
    untestedLabels.length > 0 && createHint(`Too few takes to test: ${untestedLabels.join(", ")}.`),
    !isBySubject && createHint("Record more people: it may miss those who are not in the takes."),
  ];
}

async function deployModel(key) {
  await requestJson(`models/${key}/deploy`, "POST");
  showToast("good", "Deployed.");
}

async function rollBackModel() {
  await requestJson("models/roll-back", "POST");
  selectedKey = undefined;
  showToast("good", "Rolled back.");
}

function createRollbackButton({ models, rollback_key }) {
  const target = models.find(({ key }) => key === rollback_key);
  if (!target) return null;
  const text = `Roll back to ${formatDateTime(target.time)} (${formatCount(filterGestures(target.labels).length, "gesture")})`;
  return createElement("button", { onclick: createHandler(rollBackModel) }, text);
}

function createActions(model, state) {
  const { labels, active_key } = state;
  if (model.key === active_key) return createRollbackButton(state);
  const missingLabels = filterGestures(labels).filter((label) => !model.labels.includes(label));
  return [
    missingLabels.length > 0 && createNotice("warn", `This model lacks ${missingLabels.join(", ")}, which the one in use has.`),
    createElement("button.primary", { onclick: createHandler(() => deployModel(model.key)) }, "Deploy"),
  ];
}

function createModelEntry(model, state, isExpanded) {
  const toggleEntry = () => {
    selectedKey = isExpanded ? "" : model.key;
    renderModels(state);
  };
  const header = createElement(
    "button.row",
    { onclick: toggleEntry, ariaExpanded: isExpanded, focusKey: model.key },
    createElement("strong", formatDateTime(model.time)),
    createElement("span", formatCount(filterGestures(model.labels).length, "gesture")),
    model.key === state.active_key && createElement("span.pill.good", "in use"),
  );
  return [header, isExpanded && createElement("div.result", createEvaluation(model), createActions(model, state))];
}

export function renderModels(state) {
  const { models, active_key, rollback_key, labels, training } = state;
  renderTraining(state);
  if (trainedKey !== training?.model_key) selectedKey = (trainedKey = training?.model_key) ?? selectedKey;
  const expandedKey = selectedKey ?? active_key;
  renderChildren(getElement("models"), [models, active_key, rollback_key, labels, expandedKey], () => {
    const isActiveUnlisted = labels.length > 0 && !models.some(({ key }) => key === active_key);
    const listed = models.filter(({ key }, index) => index < MAX_LISTED_MODELS || key === active_key || key === expandedKey);
    return [
      listed.map((model) => createModelEntry(model, state, model.key === expandedKey)),
      isActiveUnlisted && createHint(`The model in use was trained elsewhere. It knows ${filterGestures(labels).join(", ")}.`),
      isActiveUnlisted && createElement("div.result", createRollbackButton(state)),
      !isActiveUnlisted && !models.length && createPlaceholder("No model yet", "Train one from your takes."),
    ];
  });
}
