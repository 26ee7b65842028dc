// An audio model: a microphone or a file goes to the server as it plays.

import { byId, complain, element, keepDrawn, say } from "./dom.js";
import { Mouth } from "./mouth.js";
import { Timeline } from "./timeline.js";

const MOST_UNSENT_BYTES = 1 << 20;
const TRANSCRIPT_LABELS = 120;

async function microphone(context, onEnd) {
  // The model was trained on unprocessed audio.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const media = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(`The microphone cannot be opened: ${error.message}.`);
  });
  const [track] = media.getTracks();
  track.onended = onEnd;
  return { node: context.createMediaStreamSource(media), start() {}, stop: () => track.stop() };
}

async function recording(context, onEnd, file, delayTime) {
  const buffer = await context.decodeAudioData(await file.arrayBuffer()).catch(() => {
    throw new Error(`${file.name} is not audio that this browser can read.`);
  });
  const node = new AudioBufferSourceNode(context, { buffer });
  // The sound waits as long as the model does, so the mouth keeps time with it.
  node.connect(new DelayNode(context, { delayTime, maxDelayTime: delayTime + 1 })).connect(context.destination);
  node.onended = () => setTimeout(onEnd, 1000 * delayTime + 50);
  return { node, start: () => node.start(), stop() {} };
}

function newContext(rates) {
  const context = new AudioContext();
  if (rates.includes(context.sampleRate)) return context;
  context.close();
  return new AudioContext({ sampleRate: 48000 });
}

function showLikeliest(names, row) {
  const order = names.map((_, place) => place).sort((a, b) => row[b] - row[a]);
  const cells = order.slice(0, 5).flatMap((place) => {
    const [bar, share] = [element("span", "bar"), `${Math.round(100 * row[place])}%`];
    bar.style.setProperty("--share", share);
    return [element("span", "", names[place]), bar, element("span", "note", share)];
  });
  byId("likeliest").replaceChildren(...cells);
}

/** Show the view, and give the function that opens a file. */
export function showAudio(server, model) {
  const timeline = new Timeline(byId("timeline"), model);
  const mouth = new Mouth(model.visemes);
  const lookahead = model.lookahead * model.hop;
  let [transcript, newest, stop, ended] = [[], null, () => {}, Promise.resolve()];

  function draw() {
    timeline.draw();
    mouth.draw();
    if (newest && model.labels.length) {
      byId("current").textContent = newest.labels.at(-1);
      showLikeliest(model.labels, newest.outputs.at(-1));
    }
    Object.assign(byId("transcript"), { textContent: transcript.join(" "), hidden: !transcript.length });
  }

  let frame;
  function onRows(rows) {
    timeline.add(rows);
    rows.visemes?.forEach((weights) => mouth.follow(weights));
    transcript = [...transcript, ...(rows.segments ?? []).map(([, , label]) => label)].slice(-TRANSCRIPT_LABELS);
    if (rows.outputs.length) newest = rows;
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(draw);
  }

  async function stream(open, name) {
    if (!isSecureContext) throw new Error("Browsers allow live audio only on localhost or over HTTPS.");
    const context = newContext(model.sample_rates);
    const [stopped, closed] = [Promise.withResolvers(), Promise.withResolvers()];
    stop = () => stopped.resolve();
    let source;
    try {
      await context.audioWorklet.addModule("capture.js");
      source = await open(context, stopped.resolve);
      const start = { sample_rate: context.sampleRate, encoding: "float32" };
      Object.assign(start, { segments: model.labels.length > 0, visemes: model.visemes.length > 0 });
      const socket = await server.openStream(start, onRows, closed.resolve);
      const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
      const capture = new AudioWorkletNode(context, "capture", mono);
      capture.port.onmessage = ({ data }) => {
        timeline.hear(data, context.sampleRate);
        socket.send(data);
        if (socket.bufferedAmount > MOST_UNSENT_BYTES) {
          socket.close();
          closed.resolve(new Error("Stopped: the connection is too slow for live audio."));
        }
      };
      transcript = [];
      timeline.clear();
      source.node.connect(capture);
      source.start();
      say(name);
      [byId("listen").hidden, byId("stop").hidden] = [true, false];

      await Promise.race([stopped.promise, closed.promise]);
      capture.port.onmessage = null;
      source.stop();
      if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type: "finish" }));
      const error = await closed.promise;
      if (error) throw error;
      say(`Labelled ${(timeline.frames * model.hop).toFixed(1)} s.`);
    } finally {
      source?.stop();
      context.close();
      [byId("listen").hidden, byId("stop").hidden] = [false, true];
    }
  }

  // One source at a time: a new one stops the last, and waits for it.
  function play(open, name) {
    stop();
    return (ended = ended.then(() => stream(open, name)).catch(complain));
  }

  byId("facts").textContent = [
    `${model.outputs.length} ${model.labels.length ? "labels" : "outputs"}`,
    `${model.cells.toLocaleString("en")} cells`,
    `${Math.round(1000 * lookahead)} ms look-ahead`,
  ].join(" · ");
  byId("audio").hidden = byId("listen").hidden = false;
  byId("listen").onclick = () => play(microphone, "Listening. The server keeps no audio.");
  byId("stop").onclick = () => stop();
  keepDrawn(byId("timeline"), draw);
  say("Or drop an audio file anywhere on the page.");
  return (file) => play((...given) => recording(...given, file, lookahead + 0.04), `Playing ${file.name}`);
}
