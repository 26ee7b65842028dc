import { showAudio } from "./audio.js";
import { byId, complain, say } from "./dom.js";
import { showSensor } from "./sensor.js";
import { Server } from "./server.js";

function acceptFiles(open) {
  const take = (file) => file && open(file).catch(complain);
  byId("choose").hidden = false;
  byId("choose").onclick = () => byId("file").click();
  byId("file").onchange = ({ target }) => {
    take(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
  };
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop") take(event.dataTransfer.files[0]);
  };
}

async function connect(token) {
  const server = new Server(token);
  try {
    const model = await server.fetch("model");
    byId("login").hidden = true;
    byId("name").textContent = model.name;
    document.title = `${model.name} · streamrk`;
    acceptFiles((model.kind === "audio" ? showAudio : showSensor)(server, model));
  } catch (error) {
    byId("login").hidden = error.status !== 401;
    if (error.status === 401 && !token) say("This server needs its token.");
    else complain(error);
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  connect(byId("token").value);
};
// A fragment is never sent to a server. It is dropped here so that the address can be shared.
const token = new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
history.replaceState(null, "", location.pathname);
connect(token);
