// The client of the console's JSON API.

import { hideToast, showToast } from "./dom.js";
import { replaceFieldNames } from "./fields.js";

export const POLL_TIMEOUT_MS = 4000;

export async function requestJson(path, method = "GET", body = undefined, timeoutMs = 120000) {
  const request = {
    method,
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
    signal: AbortSignal.timeout(timeoutMs),
  };
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw new Error("The daemon does not respond.");
  });
  if (response.ok) return response.json();
  const fallback = `The daemon returned status ${response.status}. Its log has the cause.`;
  const { error = fallback } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(replaceFieldNames(error)), { status: response.status });
}

/** Wrap a click or submit handler: disable its button while it runs, show its error, then refresh the state. */
export const createHandler = (handleEvent) => async (event) => {
  const button = event.submitter ?? event.currentTarget;
  if (button.formMethod === "dialog") return;
  event.preventDefault();
  button.disabled = true;
  hideToast();
  try {
    await handleEvent(event);
  } catch (error) {
    showToast("bad", error.message);
  }
  button.disabled = false;
  dispatchEvent(new Event("actioncomplete"));
};

/** The non-empty named fields of a form, as typed values. */
export function readForm(form) {
  const readField = (field) => ({ number: field.valueAsNumber, checkbox: field.checked })[field.type] ?? field.value;
  const fields = [...form.elements].filter((field) => field.name && field.value);
  return Object.fromEntries(fields.map((field) => [field.name, readField(field)]));
}
