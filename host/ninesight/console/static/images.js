// The live images: the grid of cameras, and the reference view beside the see-through view.

import { createElement, createPlaceholder, renderChildren, setText } from "./dom.js";
import { addEnlargeButton, enlargeCamera, enlargeTile } from "./enlarge.js";
import { formatMetres } from "./format.js";
import { ImageTile } from "./tile.js";

/** A depth sensor that waits for the array is neither live nor faulty, and gets the neutral colour. */
export function getCameraSeverity(camera) {
  if (camera?.live) return camera.fault ? "warn" : "good";
  return camera?.fault === "" ? "" : "bad";
}

/** The array's cameras in mounting order or, before calibration, in name order. */
export function getCameraLayout({ rig, cameras }) {
  const names = rig?.names ?? Object.keys(cameras).filter((name) => name !== "depth");
  return { names, cols: rig?.cols ?? Math.ceil(Math.sqrt(names.length)) };
}

export class CameraGrid {
  tiles = new Map();

  constructor(node) {
    this.node = node;
  }

  renderState(state) {
    const { names, cols } = getCameraLayout(state);
    const allNames = [...new Set([...names, ...Object.keys(state.cameras)])];
    this.node.style.setProperty("--cols", cols || 1);
    this.node.classList.toggle("with-depth", allNames.includes("depth"));
    renderChildren(this.node, allNames, () => {
      this.tiles = new Map(allNames.map((name) => [name, new ImageTile(name)]));
      if (!allNames.length) {
        return createPlaceholder("No camera has connected", "Nodes connect to ", createElement("code", state.listen), ".");
      }
      return [...this.tiles].map(([name, tile]) => {
        tile.node.classList.toggle("depth", name === "depth");
        addEnlargeButton(tile, enlargeCamera);
        return tile.node;
      });
    });
  }

  drawPreview({ tiles }) {
    for (const [name, tile] of this.tiles) tile.drawImage(Object.hasOwn(tiles, name) && tiles[name]);
  }
}

export class ViewPair {
  constructor(node) {
    [this.reference, this.refocused] = [new ImageTile("Centre camera"), new ImageTile("See-through")];
    for (const tile of [this.reference, this.refocused]) addEnlargeButton(tile, enlargeTile);
    node.append(this.reference.node, this.refocused.node);
  }

  renderState({ rig, calibration }) {
    const reason = rig ? "No image" : calibration.wizard ? "Paused for calibration" : "Needs a calibrated rig";
    for (const tile of [this.reference, this.refocused]) setText(tile.placeholder, reason);
  }

  drawPreview({ pair }) {
    const { reference_image, refocused_image, depth_mm, points, limbs } = pair ?? {};
    this.reference.drawImage(reference_image);
    this.refocused.drawImage(refocused_image, points, limbs);
    if (refocused_image) this.refocused.setDetail(depth_mm ? formatMetres(depth_mm) : "");
  }
}
