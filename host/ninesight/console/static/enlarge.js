// The dialog that shows one view at full size.

import { POLL_TIMEOUT_MS, requestJson } from "./api.js";
import { createElement, getElement, sleep } from "./dom.js";
import { ImageTile } from "./tile.js";

const dialog = getElement("enlarged");

function openDialog(title) {
  const tile = new ImageTile(title);
  getElement("enlarged-title").textContent = title;
  getElement("enlarged-image").replaceChildren(tile.node);
  dialog.showModal();
  return tile;
}

/** Poll one camera at the size in which its frames arrive, which may exceed that of its tile. */
export async function enlargeCamera({ title }) {
  const tile = openDialog(title);
  const path = `image?${new URLSearchParams({ camera: title })}`;
  for (let sequence; dialog.open && tile.node.isConnected; await sleep(100)) {
    const image = await requestJson(path, "GET", undefined, POLL_TIMEOUT_MS).catch(() => null);
    if (image && image.sequence !== sequence) tile.drawImage(image.url);
    sequence = image?.sequence ?? sequence;
  }
}

export function enlargeTile(source) {
  source.mirror = openDialog(source.title);
  dialog.addEventListener("close", () => (source.mirror = null), { once: true });
}

export function addEnlargeButton(tile, enlargeView) {
  tile.node.append(createElement("button.enlarge", { ariaLabel: `Enlarge ${tile.title}`, onclick: () => enlargeView(tile) }));
}

getElement("enlarged-image").onclick = () => dialog.close();
