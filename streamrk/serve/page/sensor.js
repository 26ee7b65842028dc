// A sensor model: a dropped table goes to the server, and its predictions are plotted.

import { byId, element, keepDrawn, say } from "./dom.js";
import { Plot, shown } from "./plot.js";

const note = (text, kind = "") => element("span", `note ${kind}`, text);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** What to draw for one group's rows: a chart for each target, and one for novelty. */
function charts(model, result, rows) {
  const column = (place) => rows.map((row) => result.outputs[row][place]);
  const own = model.labels.length || model.targets.length;
  const extra = (name) => (model.outputs.includes(name, own) ? column(model.outputs.indexOf(name, own)) : null);

  // A forecast is compared with the row that it is about, unless a gap in time lies between them.
  const about = rows.map((row, at) => {
    const later = rows[at + model.horizon];
    return result.sequences[later] === result.sequences[row] ? later : undefined;
  });
  const found = model.targets.map((name, place) => {
    const truth = about.map((row) => result.measured[place]?.[row] ?? null);
    const title = model.horizon ? `${name}, ${model.horizon} ${model.horizon > 1 ? "rows" : "row"} ahead` : name;
    if (model.labels.length) return { title, ...classChart(model.labels, rows.map((row) => result.outputs[row]), truth) };
    return { title, ...valueChart(column(place), truth, [extra(`${name}_low`), extra(`${name}_high`)].filter(Boolean)) };
  });
  const novelty = extra("novelty");
  if (novelty) {
    const share = mean(novelty.map((value) => value > 1));
    const notes = [note(`${percent(share)} of rows are above 1: unlike the training data`, share > 0.05 ? "error" : "")];
    const describe = (row) => shown(novelty[row]);
    found.push({ title: "novelty", notes, lines: [[novelty, "faint"]], threshold: 1, describe });
  }
  return found;
}

const bothKnown = (predicted, truth) => [...truth.keys()].filter((row) => truth[row] !== null && predicted[row] !== null);

function valueChart(predicted, truth, band) {
  const known = bothKnown(predicted, truth);
  const notes = [note("predicted", "key predicted")];
  if (band.length) notes.push(note("interval", "key interval"));
  if (known.length) {
    const error = Math.sqrt(mean(known.map((row) => (truth[row] - predicted[row]) ** 2)));
    notes.push(note("measured", "key measured"), note(`RMSE ${Number(error.toPrecision(3))}`));
    const inside = (row) => band[0][row] <= truth[row] && truth[row] <= band[1][row];
    if (band.length) notes.push(note(`${percent(mean(known.map(inside)))} inside the interval`));
  }
  const describe = (row) =>
    shown(predicted[row]) +
    (band.length ? ` (${shown(band[0][row])} to ${shown(band[1][row])})` : "") +
    (truth[row] === null ? "" : `, measured ${shown(truth[row])}`);
  return { notes, band, describe, lines: [[truth, "ink"], [predicted, "accent"]] };
}

function classChart(levels, outputs, labels) {
  const best = (row) => (row[0] === null ? null : row.indexOf(Math.max(...row.slice(0, levels.length))));
  const predicted = outputs.map(best);
  const truth = labels.map((label) => (levels.includes(label) ? levels.indexOf(label) : null));
  const known = bothKnown(predicted, labels);
  const notes = [note("predicted", "key predicted")];
  if (known.length) {
    const right = mean(known.map((row) => truth[row] === predicted[row]));
    notes.push(note("measured", "key measured"), note(`${percent(right)} right`));
  }
  const describe = (row) =>
    `${levels[predicted[row]]} (${percent(outputs[row][predicted[row]])})` +
    (labels[row] === null ? "" : `, measured ${labels[row]}`);
  return { notes, levels, describe, lines: [[truth, "ink"], [predicted, "accent"]] };
}

/** Show the view, and give the function that opens a file. */
export function showSensor(server, model) {
  let [plots, range, latest] = [[], null, null];
  const draw = () => plots.forEach((plot) => plot.draw(range));

  function show(result, rows) {
    const nameRow = (at) => result.times?.[rows[at]] ?? `row ${rows[at] + 1}`;
    const readouts = [];
    const onPoint = (at) => readouts.forEach((update) => update(at));
    const onZoom = (chosen) => {
      range = chosen ?? [0, rows.length];
      draw();
    };
    byId("plots").replaceChildren();
    plots = charts(model, result, rows).map((chart) => {
      const [canvas, readout] = [element("canvas", ""), element("p", "note readout")];
      const heading = element("div", "heading", element("h2", "", chart.title), ...chart.notes);
      byId("plots").append(element("section", chart.threshold ? "card short" : "card", heading, canvas, readout));
      Object.assign(canvas, { role: "img", ariaLabel: `A plot of ${chart.title}` });
      readouts.push((at) => {
        const hasOutput = result.outputs[rows[at]][0] !== null;
        readout.textContent = `${nameRow(at)}: ${hasOutput ? chart.describe(at) : "no prediction"}`;
      });
      return new Plot(canvas, { ...chart, nameRow, onPoint, onZoom });
    });
    onZoom(null);
  }

  async function open(file) {
    latest = file;
    plots = [];
    byId("plots").replaceChildren();
    [byId("invitation").hidden, byId("group").hidden] = [false, true];
    if (file.size > model.limits.table_bytes) {
      throw new Error(`${file.name} is over the limit of ${model.limits.table_bytes / 2 ** 20} MiB: use streamrk run.`);
    }
    say(`Reading ${file.name}…`);
    const result = await server.fetch("table", { method: "POST", body: file });
    if (latest !== file) return;
    const groups = [...Map.groupBy(result.outputs.keys(), (row) => result.groups?.[row] ?? "")];
    const menu = Object.assign(byId("group"), { hidden: groups.length < 2 });
    menu.replaceChildren();
    groups.forEach(([name]) => menu.add(new Option(name)));
    menu.onchange = () => show(result, groups[menu.selectedIndex][1]);
    byId("invitation").hidden = true;
    menu.onchange();
    const summary = `${file.name}: ${result.outputs.length.toLocaleString("en")} rows.`;
    const advice = result.warnings.length ? `Warning: ${result.warnings[0]}.` : "Drag to zoom, double-click to see all.";
    say(`${summary} ${advice}`, result.warnings.length > 0);
  }

  byId("facts").textContent = `${model.inputs.join(", ")} → ${model.targets.join(", ")}`;
  byId("invitation").textContent = `Drop a CSV file here, with the columns ${model.inputs.join(", ")}.`;
  byId("sensor").hidden = false;
  keepDrawn(byId("plots"), draw);
  say("");
  return open;
}
