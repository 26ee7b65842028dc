// One plot of values against rows. Drag to zoom, and double-click to see everything.

import { clipped, surface } from "./dom.js";

const [RIGHT, TOP, AXIS] = [8, 8, 22];

export const shown = (value) => String(Number(value.toPrecision(5)));

function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, place) => (first + place) * step);
}

/** The least and greatest of some series over some rows; the first is greater if they have no value. */
function extent(series, from, to) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of series) {
    for (let row = from; row < to; row++) {
      if (values[row] != null) [low, high] = [Math.min(low, values[row]), Math.max(high, values[row])];
    }
  }
  return [low, high];
}

export class Plot {
  /** `lines` are [values, colour name]; `band` is [lows, highs]; `levels` names the whole numbers. */
  constructor(canvas, { lines, band = [], threshold, levels, nameRow, onPoint, onZoom }) {
    Object.assign(this, { canvas, lines, band, threshold, levels, nameRow });
    let anchor = null;
    canvas.onpointerdown = (event) => {
      anchor = this.rowAt(event);
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      onPoint(this.rowAt(event));
      if (anchor !== null) this.draw(this.range, [anchor, this.rowAt(event)]);
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      const [from, to] = [anchor ?? this.rowAt(event), this.rowAt(event)].sort((a, b) => a - b);
      anchor = null;
      onZoom(to - from > 3 && event.type === "pointerup" ? [from, to + 1] : this.range);
    };
    canvas.ondblclick = () => onZoom(null);
  }

  rowAt({ offsetX }) {
    const [from, to] = this.range;
    const share = (offsetX - this.left) / (this.canvas.clientWidth - this.left - RIGHT);
    return Math.max(from, Math.min(to - 1, from + Math.round(share * (to - 1 - from))));
  }

  draw(range, selection) {
    const [from, to] = (this.range = range);
    const { pen, width, height, colours } = surface(this.canvas);
    let [low, high] = extent([...this.lines.map(([values]) => values), ...this.band], from, to);
    if (this.threshold) [low, high] = [0, Math.max(high, 1.1 * this.threshold)];
    if (this.levels) [low, high] = [-0.3, this.levels.length - 0.7];
    if (low > high) [low, high] = [0, 1];
    const margin = Math.max(0.04 * (high - low), 1e-9 * Math.abs(high)) || 1;
    [low, high] = [low - margin, high + margin];

    const marks = this.levels
      ? this.levels.map((name, place) => [place, clipped(name, 12)])
      : ticks(low, high, height / 40).map((value) => [value, String(Number(value.toPrecision(12)))]);
    const left = (this.left = Math.max(56, ...marks.map(([, text]) => pen.measureText(text).width + 10)));
    const x = (row) => left + ((width - left - RIGHT) * (row - from)) / Math.max(1, to - 1 - from);
    const y = (value) => TOP + ((height - TOP - AXIS) * (high - value)) / (high - low);
    const fill = (colour, alpha = 1) => Object.assign(pen, { fillStyle: colour, globalAlpha: alpha });

    pen.textAlign = "right";
    for (const [value, text] of marks) {
      fill(colours.line).fillRect(left, Math.round(y(value)), width - left - RIGHT, 1);
      fill(colours.faint).fillText(text, left - 8, y(value));
    }
    pen.textAlign = "center";
    for (const row of ticks(from, Math.max(to - 1, from + 1), width / 190)) {
      if (!Number.isInteger(row) || row >= to) continue;
      const text = clipped(this.nameRow(row), 22);
      const half = pen.measureText(text).width / 2;
      fill(colours.line).fillRect(Math.round(x(row)), TOP, 1, height - TOP - AXIS);
      fill(colours.faint).fillText(text, Math.max(half, Math.min(width - half, x(row))), height - AXIS / 3);
    }

    // With more rows than pixels, each pixel shows its rows' extremes, so no spike is lost.
    const step = Math.max(1, Math.floor((to - from) / width));
    const runs = (series) => {
      const found = [[]];
      for (let row = from; row < to; row += step) {
        const [least, most] = extent(series, row, Math.min(row + step, to));
        if (least <= most) found.at(-1).push([x(row), y(least), y(most)]);
        else if (found.at(-1).length) found.push([]);
      }
      return found;
    };
    for (const run of runs(this.band)) {
      pen.beginPath();
      run.forEach(([at, bottom]) => pen.lineTo(at, bottom));
      run.toReversed().forEach(([at, , top]) => pen.lineTo(at, top));
      fill(colours.accent, 0.22).fill();
    }
    for (const [values, colour] of this.lines) {
      const isMeasured = colour === "ink";
      Object.assign(pen, { strokeStyle: colours[colour], lineWidth: isMeasured ? 1 : 1.6, lineJoin: "round" });
      fill(colours[colour], isMeasured ? 0.75 : 1);
      for (const run of runs([values])) {
        // A lone value, such as a lab result, has no line to show it.
        if (run.length === 1) pen.fillRect(run[0][0] - 2, run[0][1] - 2, 4, 4);
        pen.beginPath();
        run.forEach(([at, ...ends]) => ends.forEach((end) => pen.lineTo(at, end)));
        pen.stroke();
      }
    }
    if (this.threshold) fill(colours.alarm).fillRect(left, y(this.threshold), width - left - RIGHT, 1);
    if (selection) fill(colours.ink, 0.1).fillRect(x(selection[0]), TOP, x(selection[1]) - x(selection[0]), height - TOP - AXIS);
  }
}
