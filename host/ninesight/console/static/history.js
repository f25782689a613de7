// The history page.

import { requestJson } from "./api.js";
import { createPlayButton } from "./clip.js";
import { createElement, createHint, createNotice, createPlaceholder, createTable, getElement, renderChildren, setOptions } from "./dom.js";
import { HEALTH_SEVERITIES, formatCount, formatDateTime, formatMetres, formatPercent, formatReason } from "./format.js";
import { createExampleButtons, createRelabelButton, getCorrectedLabel } from "./relabel.js";
import { buildQuery, form, saveFilters } from "./search-form.js";

const [PAGE_SIZE, MAX_ROWS] = [100, 5000];
let state, result, limit = PAGE_SIZE, searchedRevision, isLoading = false, isOutdated = false;

async function fetchResult() {
  const exportLink = getElement("export");
  try {
    const query = buildQuery();
    exportLink.href = `api/history.csv?${new URLSearchParams(query)}`;
    return await requestJson(`history?${new URLSearchParams({ ...query, limit })}`);
  } catch (error) {
    exportLink.removeAttribute("href");
    return { error: error.message };
  }
}

// One request at a time, because the first one indexes the whole log.
async function searchHistory() {
  isOutdated = true;
  if (isLoading) return;
  isLoading = true;
  while (isOutdated) {
    isOutdated = false;
    result = await fetchResult();
  }
  isLoading = false;
  renderResult();
}

form.onchange = ({ target }) => {
  if (target === form.elements.event) form.elements.label.value = "";
  saveFilters();
  limit = PAGE_SIZE;
  searchHistory();
};
// A partly typed date or time fires no change event.
form.addEventListener("focusout", ({ target }) => target.validity?.badInput && searchHistory());

function createHistogram({ bin_counts, bin_edges_s, total_count }) {
  const formatEdge = (index) => formatDateTime(1000 * bin_edges_s.at(index));
  const maxCount = Math.max(...bin_counts, 1);
  const createBar = (count, index) => createElement("i", { "--fraction": count / maxCount, title: `${count} from ${formatEdge(index)}` });
  const total = createElement("strong", formatCount(total_count, "event"));
  return [
    createElement("div.bars", bin_counts.map(createBar)),
    createElement("div.axis", createElement("span", formatEdge(0)), total, createElement("span", formatEdge(-1))),
  ];
}

const createFigureCell = (text) => createElement("td.figure", text);
const createLabelCell = (label) => createElement("td", createElement("strong", createElement("bdi", label)));

// For each kind of record, the headings and cells that follow the time.
const TABLES = {
  gesture: {
    headings: ["Gesture", "Score", "Depth", "Cameras", ""],
    createCells: (event) => [
      createLabelCell(event.label),
      [formatPercent(event.score), formatMetres(event.depth_mm), event.cameras].map(createFigureCell),
      createElement("td", result.clip_ids.includes(event.id) && createPlayButton(event), createRelabelButton(state, event)),
    ],
  },
  movement: {
    headings: ["Reason", "Best label", "Score", "Depth", ""],
    createCells: (event) => [
      createElement("td", formatReason(event.reason)),
      createLabelCell(event.best_label ?? "–"),
      [event.best_label ? formatPercent(event.score) : "–", formatMetres(event.depth_mm)].map(createFigureCell),
      createElement("td", createExampleButtons(state, event)),
    ],
  },
  health: {
    headings: ["State", "Reason"],
    createCells: (event) => [
      createElement("td", createElement(`i.indicator.${HEALTH_SEVERITIES[event.state]}`), event.state),
      createElement("td.reason", event.reason),
    ],
  },
  reload: {
    headings: ["Model", "Rig"],
    createCells: (event) => [createFigureCell(event.model ?? "none"), createElement("td.reason", event.rig ?? "none")],
  },
};

function createLogTable(events) {
  const { headings, createCells } = TABLES[events[0].event];
  const createRow = (event) => createElement("tr", createFigureCell(formatDateTime(event.time)), createCells(event));
  return createTable(["Time", ...headings], events.map(createRow));
}

function showMoreRows() {
  limit = Math.min(4 * limit, MAX_ROWS);
  searchHistory();
}

function renderResult() {
  if (!result) return;
  const { error, events = [], label_counts = {}, total_count } = result;
  const selected = form.elements.label.value;
  const counts = Object.entries({ ...(selected && { [selected]: 0 }), ...label_counts }).filter(([label]) => label).sort();
  const formatLabel = form.elements.event.value === "movement" ? formatReason : String;
  setOptions(form.elements.label, [["", "All"], ...counts.map(([label, count]) => [label, `${formatLabel(label)} (${count})`])]);
  renderChildren(getElement("chart"), result.bin_edges_s, () => total_count > 0 && createHistogram(result));
  const rowKeys = events.map((event) => [event.id, getCorrectedLabel(state, event)]);
  renderChildren(getElement("log"), [error, total_count, state.relabelable_ids, result.clip_ids, rowKeys], () => {
    if (error) return createNotice("bad", error);
    if (!total_count) return createPlaceholder("Nothing in this period", "Choose a longer one.");
    const footer = limit < MAX_ROWS ? createElement("button", { onclick: showMoreRows, focusKey: "show-more" }, "Show more") : createHint("The export has the rest.");
    return [createLogTable(events), total_count > events.length && footer];
  });
}

addEventListener("hashchange", () => (searchedRevision = undefined));

export function renderPage(newState) {
  state = newState;
  if (searchedRevision !== state.log_revision || result?.error) searchHistory();
  searchedRevision = state.log_revision;
  renderResult();
}
