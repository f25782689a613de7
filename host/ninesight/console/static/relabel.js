// Correcting the label of a recent event, from the live page or the history.

import { createHandler, requestJson } from "./api.js";
import { createElement, getElement, restoreFocus, setOptions, showToast } from "./dom.js";
import { formatTime } from "./format.js";

export const getCorrectedLabel = (state, event) => state.takes.find((take) => take.event_id === event.id)?.label;

export function createRelabelButton(state, event) {
  const label = getCorrectedLabel(state, event);
  const text = label === undefined ? (event.event === "movement" ? "Other…" : "Wrong?") : `was ${label === "none" ? "no gesture" : label}`;
  if (!state.relabelable_ids.includes(event.id)) return label && createElement("span.relabelled", text);
  const onclick = ({ currentTarget }) => openDialog(state, event, currentTarget);
  return createElement(`button.quiet.${label ? "relabelled" : ""}`, { onclick, focusKey: event.id }, text);
}

/** For a rejected movement, one click adds it as an example of its best label. */
export function createExampleButtons(state, movement) {
  const canAccept = state.relabelable_ids.includes(movement.id) && getCorrectedLabel(state, movement) === undefined;
  const properties = { onclick: createHandler(() => saveLabel(movement, movement.best_label)), focusKey: `accept-${movement.id}` };
  const acceptButton = canAccept && createElement("button.quiet", properties, "It was ", createElement("bdi", movement.best_label));
  return createElement("span.actions", acceptButton, createRelabelButton(state, movement));
}

async function saveLabel(event, label) {
  await requestJson(`events/${event.id}/label`, "PUT", { label });
  showToast("good", "Saved. Train again, under Teach, to learn from it.");
}

function openDialog({ labels, takes }, event, button) {
  const dialog = getElement("relabel");
  const form = dialog.querySelector("form");
  const knownLabels = new Set([...labels, ...takes.map((take) => take.label)]);
  const otherLabels = [...knownLabels].filter((label) => label !== "none" && label !== event.label);
  const outcome = event.label ? `the model reported “${event.label}”` : "a movement raised no gesture";
  getElement("relabel-question").textContent = `At ${formatTime(event.time)} ${outcome}.`;
  setOptions(form.elements.label, [["none", "No gesture"], ...otherLabels.map((label) => [label, label])]);
  form.reset();
  form.onsubmit = createHandler(async () => {
    dialog.close();
    await saveLabel(event, form.elements.label.value);
  });
  const page = button.closest(".page");
  dialog.onclose = () => restoreFocus(page, button); // new events may have rebuilt the list meanwhile
  dialog.showModal();
}
