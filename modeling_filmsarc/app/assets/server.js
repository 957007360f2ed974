// Talking to the server. A reply with a `message` is advice for the field that it names.

const MAX_BYTES = 50_000_000;
const FAILED = "The server failed at this. Try again, or try something else.";
export const OFFLINE = "The server could not be reached. Check the connection, and try again.";

// Only a Space names Gradio's client, which has ZeroGPU use the visitor's own quota. The page also works without it.
const clientUrl = document.body.dataset.client;
const connect = ({ Client }) => Client.connect(location.origin, { events: ["data", "status"], record_history: false });
const client = clientUrl && import(clientUrl).then(connect).catch(console.warn);

export async function upload(file, field) {
  if (file.size > MAX_BYTES) return { field, message: "Choose a smaller file. The limit is 50 MB." };
  let body;
  try {
    body = await file.arrayBuffer();
  } catch {
    return { field, message: `That file has moved or changed. Add the ${field} again.` };
  }
  const query = new URLSearchParams({ name: file.name, is_image: field === "image" });
  return (await answered(fetch(`uploads?${query}`, { method: "POST", body }))).json();
}

// Runs one of the server's queued functions, and returns the last of its replies. `signal` cancels it.
export async function call(name, data, { onReply = () => {}, signal } = {}) {
  const connected = await client;
  signal?.throwIfAborted();
  return connected ? throughClient(connected.submit(`/${name}`, data), onReply, signal) : direct(name, data, onReply, signal);
}

async function throughClient(job, onReply, signal) {
  signal?.addEventListener("abort", () => job.cancel());
  let last;
  for await (const event of job) {
    signal?.throwIfAborted();
    if (event.type === "data") onReply((last = event.data[0] ?? last));
    else if (event.stage === "error") return { message: event.message || FAILED };
  }
  return last;
}

async function direct(name, data, onReply, signal) {
  const { event_id } = await post(`gradio_api/call/${name}`, { data });
  const events = new EventSource(`gradio_api/call/${name}/${event_id}`);
  let last;
  const read = (event) => (last = JSON.parse(event.data)?.[0] ?? last);
  // The server ends a call once its stream is closed, so even a cancelled one opens it.
  return new Promise((resolve, reject) => {
    events.addEventListener("open", () => (signal?.aborted ? reject() : signal?.addEventListener("abort", reject)));
    events.addEventListener("generating", (event) => onReply(read(event)));
    events.addEventListener("complete", (event) => resolve(read(event)));
    events.addEventListener("error", (event) =>
      event.data ? resolve({ message: JSON.parse(event.data)?.error || FAILED }) : reject(event),
    );
  }).finally(() => events.close());
}

export async function post(path, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await answered(fetch(path, options))).json();
}

async function answered(request) {
  const response = await request;
  if (!response.ok) throw new Error(response.statusText);
  return response;
}
