// Names and labels come from users' files, so they reach the page only as text nodes or canvas text.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function say(text, isError = false) {
  Object.assign(byId("status"), { textContent: text, className: isError ? "error" : "" });
}

export const complain = (error) => say(error.message, true);

/** Clear a canvas, match it to the screen's pixels, and give what is needed to draw on it. */
export function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  pen.font = "11px system-ui, sans-serif";
  const style = getComputedStyle(canvas);
  const names = ["card", "ink", "faint", "line", "accent", "alarm"];
  const colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  return { pen, width, height, colours };
}

/** Call `draw` whenever a canvas's size or the colour scheme changes. */
export function keepDrawn(container, draw) {
  new ResizeObserver(draw).observe(container);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}

export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
