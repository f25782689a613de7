// The daemon's messages name API fields and command-line options. This replaces them with the labels of the forms.

// Options that have no input of the same name.
const LABELS = {
  grid: "“Rows” and “Columns”",
  sensor: "“Sensor”",
  pixel_um: "“Pixel size”",
  x_mm: "“Left” to “Right”",
  z_mm: "“Near” to “Far”",
  focal_mm: "“Lens”",
  working_distance_mm: "“Working distance”",
};

function findLabel(name) {
  if (Object.hasOwn(LABELS, name)) return LABELS[name];
  const label = document.querySelector(`main [name="${name}"]`)?.closest("label");
  const text = label && [...label.childNodes].find((node) => node.nodeType === Node.TEXT_NODE).textContent;
  return text && `“${text.split(",")[0].trim()}”`;
}

export function replaceFieldNames(message) {
  return message
    .replace(/(?<=^| )--([a-z-]+)/g, (option, name) => findLabel(name.replaceAll("-", "_")) ?? option)
    .replace(/^body: /, "")
    .replace(/^[xz]_mm(?= )/, findLabel)
    .replace(/(?<=^|; )[a-z_]+(?=: )/g, (name) => findLabel(name) ?? name);
}
