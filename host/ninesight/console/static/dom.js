// DOM construction. Strings only ever become text nodes and properties, never markup.

import { formatPercent } from "./format.js";

export const getElement = (id) => document.getElementById(id);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** createElement("td.figure", {title}, "text", child). Properties named like `--x` are CSS variables. */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(children[0]?.constructor === Object ? children.shift() : {})) {
    if (key.startsWith("--")) node.style.setProperty(key, value);
    else node[key] = value;
  }
  node.append(...flattenChildren(children));
  return node;
}

const renderedData = new WeakMap();

/** Focus `element` again or, if it has been rebuilt, the element in `container` that has the same `focusKey`. */
export function restoreFocus(container, element) {
  const isReplacement = (candidate) => element.focusKey && candidate.focusKey === element.focusKey;
  const target = element.isConnected ? element : [...container.querySelectorAll("button, summary")].find(isReplacement);
  target?.focus({ preventScroll: true });
}

/** Rebuild the children of `node` only when `data` has changed, and keep the keyboard focus. */
export function renderChildren(node, data, buildChildren) {
  const key = JSON.stringify(data);
  if (renderedData.has(node) && renderedData.get(node) === key) return;
  renderedData.set(node, key);
  const focused = node.contains(document.activeElement) && document.activeElement;
  node.replaceChildren(...flattenChildren([buildChildren(data)]));
  if (focused) restoreFocus(node, focused);
}

export const setText = (node, text) => renderChildren(node, text, () => text);

/** Fill a select from [value, text] pairs, and keep its selection. */
export function setOptions(select, options) {
  const selected = select.value;
  renderChildren(select, options, () => options.map(([value, text]) => new Option(text, value, false, value === selected)));
}

export function createTable(headings, rows) {
  const header = createElement("tr", headings.map((text) => createElement("th", text)));
  return createElement("table", createElement("thead", header), createElement("tbody", rows));
}

export const createDefinitionList = (rows) =>
  createElement("dl", rows.map(([name, value]) => [createElement("dt", name), createElement("dd", value)]));
export const createPlaceholder = (title, ...advice) =>
  createElement("div.empty", createElement("strong", title), createElement("span", advice));
export const createNotice = (severity, text) => createElement(`p.notice.${severity}`, text);
export const createHint = (...children) => createElement("p.hint", children);

export function createProgressBar(fraction, text) {
  const percentage = createElement("span.figure", formatPercent(fraction));
  return createElement("div.progress", createElement("progress", { value: fraction }), createElement("span", text), percentage);
}

const toast = getElement("toast");
let toastTimer;

export function hideToast() {
  toast.hidden = true;
}

export function showToast(severity, text) {
  Object.assign(toast, { hidden: false, className: `notice ${severity}`, textContent: text });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(hideToast, severity === "bad" ? 12000 : 4000);
}

toast.onclick = hideToast;

let audioContext;

/** An audible cue, for an operator who is too far from the screen to read it. */
export function playTone(frequencyHz, durationS = 0.08) {
  if (!navigator.userActivation?.hasBeenActive) return;
  audioContext ??= new AudioContext();
  const oscillator = new OscillatorNode(audioContext, { frequency: frequencyHz });
  oscillator.connect(new GainNode(audioContext, { gain: 0.15 })).connect(audioContext.destination);
  oscillator.start();
  oscillator.stop(audioContext.currentTime + durationS);
}
