// Talking to the server. A reply with a `message` is advice for the field that it names.

const MAX_BYTES = 50_000_000;
export const OFFLINE = "The server could not be reached. Check the connection, and try again.";

export async function upload(file, field) {
  if (file.size > MAX_BYTES) return { field, message: "Choose a smaller file. The limit is 50 MB." };
  let body;
  try {
    body = await file.arrayBuffer();
  } catch {
    return { field, message: `That file has moved or changed. Add the ${field} again.` };
  }
  const query = new URLSearchParams({ name: file.name, is_picture: field === "picture" });
  return (await answered(fetch(`uploads?${query}`, { method: "POST", body }))).json();
}

// Runs one of the server's queued functions, and returns the last of its replies.
export async function call(name, data, onReply = () => {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ data }) };
  const { event_id } = await (await answered(fetch(`gradio_api/call/${name}`, options))).json();
  const events = new EventSource(`gradio_api/call/${name}/${event_id}`);
  let last;
  const read = (event) => (last = JSON.parse(event.data)?.[0] ?? last);
  return new Promise((resolve, reject) => {
    events.addEventListener("generating", (event) => onReply(read(event)));
    events.addEventListener("complete", (event) => resolve(read(event)));
    events.addEventListener("error", (event) =>
      event.data ? resolve({ message: "The server failed at this. Try again, or try something else." }) : reject(event),
    );
  }).finally(() => events.close());
}

async function answered(request) {
  const response = await request;
  if (!response.ok) throw new Error(response.statusText);
  return response;
}
