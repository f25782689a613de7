// The application shell: polling, the header, login and tabs.

import { POLL_TIMEOUT_MS, createHandler, readForm, requestJson } from "./api.js";
import * as calibrate from "./calibrate.js";
import { createElement, createNotice, getElement, renderChildren, setText, sleep } from "./dom.js";
import { HEALTH_SEVERITIES, capitalizeText, formatTime } from "./format.js";
import * as history from "./history.js";
import { getCameraLayout, getCameraSeverity } from "./images.js";
import * as live from "./live.js";
import * as teach from "./teach.js";
import * as zones from "./zones.js";

const pages = { live, calibrate, teach, zones, history };
const main = document.querySelector("main");
const loginForm = getElement("login");
const getPageName = () => (Object.hasOwn(pages, location.hash.slice(1)) ? location.hash.slice(1) : "live");
let state, stateTimeMs, listings, listingsRevision, wakePoller;

async function fetchTakes() {
  try {
    return await requestJson("takes");
  } catch (error) {
    if (error.status !== 409) throw error;
    return { takes: [], takes_error: error.message };
  }
}

async function fetchState() {
  const snapshot = await requestJson("state", "GET", undefined, POLL_TIMEOUT_MS);
  if (listingsRevision !== snapshot.listings_revision) {
    listings = Object.assign({}, ...(await Promise.all([fetchTakes(), requestJson("models")])));
    listingsRevision = snapshot.listings_revision;
  }
  [state, stateTimeMs] = [{ ...snapshot, ...listings }, Date.now()];
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** `status` is a health state, "locked" or "disconnected". `notices` are [severity, text] pairs. */
function renderStatus(severity, status, notices) {
  getElement("health").className = `pill ${severity}`;
  setText(getElement("health"), status);
  for (const id of ["banner", "enlarged-status"]) {
    renderChildren(getElement(id), notices, () => notices.map((notice) => createNotice(...notice)));
  }
  document.body.classList.toggle("stale", status === "disconnected");
  loginForm.hidden = status !== "locked";
  if (status === "locked") {
    setText(getElement("frame-rate"), "");
    closeDialogs();
  }
  getElement("tabs").hidden = main.hidden = status === "locked" || !state;
  getElement("logout").hidden = main.hidden || !state.has_login;
  main.inert = status === "disconnected";
}

function buildNotices({ health, rig, labels, calibration, recording, recording_path }) {
  const notices = health.notes.map((note) => ["info", capitalizeText(note)]);
  // The daemon's reasons for a new site name commands. The console has tabs for those steps.
  const nextStep = !rig ? "There is no rig yet. Start under Calibrate." : "There is no model yet. Continue under Teach.";
  const reason = health.reason
    .replace(/^there is no (rig|model) yet.*?`(\. |$)/, `${nextStep} `)
    .replace(/(?<=^|\. )(the|every|each|too|many|cannot) /g, capitalizeText);
  if (recording_path) notices.push(["recording", `Recording every frame to ${recording_path}.`]);
  if (recording?.is_finished === false && getPageName() !== "teach") notices.push(["recording", "Recording takes. See Teach."]);
  if (reason) notices.unshift([calibration.wizard || !labels.length ? "info" : HEALTH_SEVERITIES[health.state], reason]);
  return notices;
}

function renderIndicators() {
  const { names, cols } = getCameraLayout(state);
  const severities = names.length ? names.map((name) => getCameraSeverity(state.cameras[name])) : Array(9).fill("");
  getElement("indicators").style.setProperty("--cols", names.length ? cols : 3);
  renderChildren(getElement("indicators"), severities, () => severities.map((severity) => createElement(`i.${severity}`)));
}

function renderApp() {
  const { health, site } = state;
  renderStatus(HEALTH_SEVERITIES[health.state], health.state, buildNotices(state));
  renderIndicators();
  setText(getElement("site"), site);
  setText(getElement("frame-rate"), health.fps ? `${health.fps.toFixed(1)} fps · ${health.frame_age_ms.toFixed(0)} ms` : "");
  document.title = `${site} · Ninesight`;
  for (const name in pages) {
    getElement(`page-${name}`).hidden = name !== getPageName();
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === getPageName() ? "page" : null;
  }
  pages[getPageName()].renderPage(state);
}

async function pollState() {
  for (;;) {
    const wakeUp = new Promise((resolve) => (wakePoller = resolve));
    const error = document.hidden && state ? null : await fetchState().catch((error) => error);
    if (error?.status === 401) renderStatus("", "locked", []);
    else if (error) {
      const age = stateTimeMs ? ` This page shows the state at ${formatTime(stateTimeMs)}.` : "";
      renderStatus("bad", "disconnected", [["bad", `${error.message}${age} Retrying…`]]);
    } else if (!document.hidden) renderApp();
    await Promise.race([wakeUp, sleep(error ? 1000 : state.recording?.is_finished === false ? 100 : 400)]);
  }
}

// Each request waits for the previous one, so a slow link lowers the frame rate and adds no latency.
async function pollPreview() {
  for (let sequence = 0; ; ) {
    const page = pages[getPageName()];
    const isVisible = page.drawPreview && !document.hidden && !main.hidden;
    const path = `preview?after=${sequence}`;
    const preview = isVisible && (await requestJson(path, "GET", undefined, POLL_TIMEOUT_MS).catch(() => null));
    if (!preview) await sleep(250);
    else {
      sequence = preview.sequence;
      page.drawPreview(preview);
      await new Promise(requestAnimationFrame);
    }
  }
}

loginForm.onsubmit = createHandler(() => requestJson("login", "POST", readForm(loginForm)).then(() => loginForm.reset()));
getElement("logout").onclick = createHandler(() => requestJson("login", "DELETE"));
for (const name of ["actioncomplete", "hashchange", "visibilitychange"]) addEventListener(name, () => wakePoller());
addEventListener("hashchange", closeDialogs);
pollState();
pollPreview();
