// The scrolling view: loudness, decoded segments, and a row of probabilities for each label.

import { clipped, surface } from "./dom.js";

const PIXELS_A_SECOND = 300;
const KEPT_SECONDS = 5;
const [WAVE, RIBBON, GAP, AXIS] = [56, 28, 10, 18]; // heights

export class Timeline {
  constructor(canvas, model) {
    Object.assign(this, { canvas, hop: model.hop, names: model.labels.length ? model.labels : model.outputs });
    this.clear();
  }

  clear() {
    Object.assign(this, { rows: [], segments: [], peaks: [], frames: 0, heard: 0 });
  }

  hear(samples, rate) {
    const size = Math.ceil(samples.length / 2);
    for (let at = 0; at < samples.length; at += size) {
      const peak = Math.max(...samples.subarray(at, at + size).map(Math.abs));
      this.peaks.push([this.heard + at / rate, peak]);
    }
    this.heard += samples.length / rate;
    this.peaks = this.peaks.filter(([time]) => time > this.heard - KEPT_SECONDS);
  }

  add({ outputs, times, segments = [] }) {
    this.frames += outputs.length;
    this.rows.push(...outputs.map((row, place) => [times[place], row]));
    const oldest = this.frames * this.hop - KEPT_SECONDS;
    this.rows = this.rows.filter(([time]) => time > oldest);
    this.segments = [...this.segments, ...segments].filter(([, end]) => end > oldest);
  }

  draw() {
    const { pen, width, height, colours } = surface(this.canvas);
    const names = this.names.map((name) => clipped(name, 14));
    const left = 10 + Math.max(...names.map((name) => pen.measureText(name).width));
    const top = WAVE + RIBBON + 2 * GAP;
    const rowHeight = (height - top - AXIS) / names.length;
    const now = this.rows.at(-1)?.[0] ?? 0;
    const x = (time) => width - (now - time) * PIXELS_A_SECOND;
    const fill = (colour, alpha = 1) => Object.assign(pen, { fillStyle: colour, globalAlpha: alpha });

    pen.textAlign = "right";
    pen.font = "10px system-ui, sans-serif";
    names.forEach((name, place) => {
      const y = top + place * rowHeight;
      if (place % 2 === 0) fill(colours.line, 0.35).fillRect(left, y, width, rowHeight);
      if (place % Math.ceil(8 / rowHeight) === 0) fill(colours.faint).fillText(name, left - 8, y + rowHeight / 2);
    });
    fill(colours.line).fillRect(left, WAVE / 2, width, 1);

    pen.rect(left, 0, width, height);
    pen.clip();
    pen.textAlign = "center";
    for (let second = Math.max(0, Math.ceil(now - KEPT_SECONDS)); second < now; second++) {
      fill(colours.line).fillRect(x(second), top, 1, height - top - AXIS);
      fill(colours.faint).fillText(`${second} s`, x(second), height - AXIS / 3);
    }

    const loudest = Math.max(0.05, ...this.peaks.map(([, peak]) => peak));
    fill(colours.faint, 0.7);
    for (const [time, peak] of this.peaks) {
      const size = (WAVE * peak) / loudest;
      pen.fillRect(x(time), (WAVE - size) / 2, 2, size);
    }

    const step = this.hop * PIXELS_A_SECOND;
    for (const [time, row] of this.rows) {
      const from = Math.round(x(time) - step / 2 + 0.01); // clear of ties, which would leave gaps
      const span = Math.round(step);
      names.forEach((_, place) => {
        if (row[place] > 0.01) {
          fill(colours.accent, Math.min(1, row[place] ** 0.6)).fillRect(from, top + place * rowHeight, span, rowHeight);
        }
      });
    }

    pen.font = "600 12px system-ui, sans-serif";
    for (const [start, end, label, confidence] of this.segments) {
      const [from, to] = [Math.max(x(start), left), x(end)];
      if (to - from < 3) continue;
      const isSilence = label === "sil";
      pen.beginPath();
      pen.roundRect(from + 1, WAVE + GAP, to - from - 2, RIBBON, 5);
      (isSilence ? fill(colours.line, 0.6) : fill(colours.accent, 0.1 + 0.25 * confidence)).fill();
      fill(isSilence ? colours.faint : colours.ink);
      pen.fillText(clipped(label, 14), (from + to) / 2, WAVE + GAP + RIBBON / 2, to - from - 2);
    }
  }
}
