// One live image with its caption and overlay.

import { createElement, renderChildren, setText } from "./dom.js";

const MAX_IMAGE_AGE_MS = 1000;

const createMarker = ([x, y, sigma, age]) => createElement("i.stip", { "--x": x, "--y": y, "--sigma": sigma, "--age": age });

function createLimb([x, y, endX, endY, confidence]) {
  const [length, angle] = [Math.hypot(endX - x, endY - y), Math.atan2(endY - y, endX - x)];
  return createElement("i.limb", { "--x": x, "--y": y, "--length": length, "--angle": angle, "--confidence": confidence });
}

export class ImageTile {
  mirror = null; // another tile that receives every image drawn here
  #expiryTimer;

  constructor(title) {
    this.title = title;
    this.image = createElement("img", { alt: title, hidden: true });
    this.image.onload = () => this.node.style.setProperty("--aspect", this.image.naturalWidth / this.image.naturalHeight);
    this.markers = createElement("div.overlay");
    this.overlay = createElement("div.overlay");
    this.detail = createElement("span.figure");
    this.placeholder = createElement("span.placeholder", "No image");
    const caption = createElement("figcaption", createElement("bdi", title), this.detail);
    this.node = createElement("figure.tile", this.placeholder, this.image, this.markers, this.overlay, caption);
  }

  /** A timer removes the image, so that it cannot outlast a stalled camera, daemon or network. */
  drawImage(url, points = [], limbs = []) {
    if (!url) return;
    [this.image.src, this.image.hidden] = [url, false];
    renderChildren(this.markers, [points, limbs], () => [limbs.map(createLimb), points.map(createMarker)]);
    clearTimeout(this.#expiryTimer);
    this.#expiryTimer = setTimeout(() => this.#clearImage(), MAX_IMAGE_AGE_MS);
    this.mirror?.drawImage(url, points, limbs);
  }

  setDetail(text) {
    setText(this.detail, text);
    this.mirror?.setDetail(text);
  }

  #clearImage() {
    this.image.hidden = true;
    this.image.removeAttribute("src");
    renderChildren(this.markers, [], () => []);
    this.setDetail("");
  }
}
