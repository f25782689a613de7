// The dialog that plays the see-through video of a logged gesture.

import { createHandler, requestJson } from "./api.js";
import { createElement, getElement, sleep } from "./dom.js";
import { formatDateTime } from "./format.js";

const LOOP_PAUSE_MS = 500;
const [dialog, image, slider, playToggle] = ["clip", "clip-image", "clip-position", "clip-play"].map(getElement);
let frames = [];

function showFrame(index) {
  slider.value = index;
  image.src = frames[index].url;
  getElement("clip-time").textContent = `${frames[index].time_s.toFixed(2)} s`;
}

async function playFrames(clipFrames) {
  while (dialog.open && frames === clipFrames) {
    const index = slider.valueAsNumber;
    await sleep(index + 1 < frames.length ? 1000 * (frames[index + 1].time_s - frames[index].time_s) : LOOP_PAUSE_MS);
    if (playToggle.checked && frames === clipFrames) showFrame((slider.valueAsNumber + 1) % frames.length);
  }
}

async function openClip(event, button) {
  button.textContent = "Loading…";
  const query = new URLSearchParams(event.depth_mm ? { depth_mm: event.depth_mm } : {});
  ({ frames } = await requestJson(`events/${event.id}/clip?${query}`).finally(() => (button.textContent = "Play")));
  getElement("clip-title").textContent = `${event.label}, ${formatDateTime(event.time)}`;
  [slider.max, playToggle.checked] = [frames.length - 1, true];
  showFrame(0);
  dialog.showModal();
  playFrames(frames);
}

slider.oninput = () => {
  playToggle.checked = false;
  showFrame(slider.valueAsNumber);
};

export function createPlayButton(event) {
  const onclick = createHandler(({ currentTarget }) => openClip(event, currentTarget));
  return createElement("button.quiet", { onclick, focusKey: `play-${event.id}` }, "Play");
}
