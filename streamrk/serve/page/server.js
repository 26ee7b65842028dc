// Calls to the server. Addresses are relative, so the page also works under a proxy's path.

export class Server {
  constructor(token) {
    this.token = token;
  }

  async fetch(path, options = {}) {
    const headers = { Authorization: `Bearer ${encodeURIComponent(this.token)}` };
    const response = await fetch(path, { headers, ...options }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    const body = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
    if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
    return body;
  }

  /** Resolves to the socket once its stream is ready. `onEnd` gets an Error if the server ends it. */
  openStream(start, onRows, onEnd) {
    const address = new URL("stream", location.href.replace(/^http/, "ws"));
    if (this.token) address.searchParams.set("token", this.token);
    const socket = new WebSocket(address);
    return new Promise((resolve, reject) => {
      let fail = reject;
      socket.onopen = () => socket.send(JSON.stringify({ type: "start", ...start }));
      socket.onclose = ({ reason }) => fail(new Error(`Disconnected: ${reason || "the server cannot be reached"}.`));
      socket.onmessage = ({ data }) => {
        const message = JSON.parse(data);
        if (message.type === "ready") {
          fail = onEnd;
          resolve(socket);
        } else if (message.outputs) {
          onRows(message);
        }
        if (message.type === "finished") {
          fail = () => {};
          socket.close();
          onEnd();
        }
      };
    });
  }
}
