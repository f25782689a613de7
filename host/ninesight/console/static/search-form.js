// The history page's filters, which are kept for the lifetime of the browser tab.

import { readForm } from "./api.js";
import { getElement, setOptions } from "./dom.js";

const STORAGE_KEY = "history-filters";
export const form = getElement("search");

/** Parse the date and optional time of "since" or "until" in local time. Returns null if both are empty. */
function readBound(name, title, defaultTime) {
  const [date, time] = [form.elements[`${name}_date`], form.elements[`${name}_time`]];
  if (date.validity.badInput || (time.value && !date.value)) throw new Error(`Complete the “${title}” date.`);
  if (time.validity.badInput) throw new Error(`Complete the “${title}” time, or clear it.`);
  return date.value ? new Date(`${date.value}T${time.value || defaultTime}`) : null;
}

/** The API query for the filters. Throws if the period is incomplete or reversed. */
export function buildQuery() {
  const { event, label = "", hours } = readForm(form);
  if (hours === "0") return { event, label };
  if (hours !== "between") return { event, label, since: new Date(Date.now() - hours * 3.6e6).toISOString() };
  const [since, lastMinute] = [readBound("since", "From", "00:00"), readBound("until", "To", "23:59")];
  if (since && lastMinute && lastMinute < since) throw new Error("“To” is before “From”. Correct one of them.");
  const until = lastMinute && new Date(lastMinute.getTime() + 60000); // the API's bound is exclusive
  return { event, label, ...(since && { since: since.toISOString() }), ...(until && { until: until.toISOString() }) };
}

export function saveFilters() {
  for (const fieldset of form.querySelectorAll("fieldset")) fieldset.hidden = form.elements.hours.value !== "between";
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(readForm(form)));
}

function restoreFilters() {
  const filters = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? {};
  if (filters.label) setOptions(form.elements.label, [[filters.label, filters.label]]);
  for (const field of form.elements) if (Object.hasOwn(filters, field.name)) field.value = filters[field.name];
  saveFilters();
}

restoreFilters();
