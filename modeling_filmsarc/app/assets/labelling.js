// Labelling one post at a time. The browser keeps the labels, and the server gives the estimate and the next post.

import { $, advise, element } from "./fields.js";
import { OFFLINE, post, upload } from "./server.js";
import { load, remove, save } from "./storage.js";

const KEYS = { y: "yes", n: "no", u: "unsure", z: "undo" };
const NOT_SAVED = "This browser cannot keep the labels. Download them before you leave.";
const buttons = [...$("answers").children];
let run = null; // the scored upload: { token, key, by, onChange, onExpired }
let state = { labels: [], by: "" };
let shown = null; // the post that an answer belongs to
let latest = 0; // numbers the requests. Only the latest one's reply counts.

const queue = () => $("queues").querySelector(":checked").value;

export async function startLabelling(scored) {
  [run, shown] = [scored, null];
  state = (await load(run.key)) ?? { labels: [], by: "" };
  await refresh();
}

export function stopLabelling() {
  latest++;
  [run, shown] = [null, null];
}

export const forgetLabels = () => remove(run.key);
export const labelCount = () => state.labels.length;

async function refresh() {
  const own = ++latest;
  shown = null;
  if (!state.labels.length) state.by = run.by;
  const reply = await post(`uploads/${run.token}/labels`, { ...state, queue: queue() }).catch(() => ({ message: OFFLINE }));
  if (own !== latest) return;
  if (reply.expired) return run.onExpired();
  advise("sheet", reply.message ?? "");
  if (reply.message) return;
  showPost(reply.post);
  showEstimate(reply);
  run.onChange();
}

function showPost(next) {
  shown = next;
  const parts = [];
  if (next?.context) parts.push(element("p", { className: "context", dir: "auto" }, `In reply to: ${next.context}`));
  parts.push(element("p", { dir: "auto" }, next ? next.text : "Every post in this queue has a label."));
  if (next?.image) parts.push(element("img", { src: next.image, alt: "The post's image" }));
  if (next?.lacks_image) parts.push(element("p", { className: "soft" }, "Its image cannot be shown."));
  $("label-post").replaceChildren(...parts);
  $("label-post").dataset.row = next?.row ?? "";
  $("label-post").scrollTop = 0;
  const hadFocus = buttons.includes(document.activeElement);
  for (const button of buttons) button.disabled = button.value === "undo" ? !state.labels.length : !next;
  if (hadFocus && document.activeElement.disabled !== false) $("label-card").focus();
}

function showEstimate({ estimate, needed, labelled, to_halve, flagged, flags_labelled }) {
  $("flag-count").textContent = `(${flags_labelled} of ${flagged})`;
  $("estimate").textContent = estimate
    ? `About ${estimate.share} of the posts are sarcastic (95% interval: ${estimate.low} to ${estimate.high}).`
    : `Label ${needed} more random ${needed === 1 ? "post" : "posts"} for a first estimate.`;
  const halving = to_halve ? `About ${to_halve} more would halve the interval.` : "Even all the rest would not halve the interval.";
  $("label-progress").textContent = `You have labelled ${labelled}. ${estimate ? halving : ""}`;
}

async function store() {
  const isSaved = await save(run.key, state).then(() => true, () => false);
  await refresh();
  if (!isSaved) advise("sheet", NOT_SAVED);
}

// An answer counts only while its post is shown, so a quick second key cannot label a post unseen.
function answer(value) {
  if (!run) return;
  if (value === "undo") state.labels.pop();
  else if (shown) state.labels.push({ row: shown.row, answer: value });
  else return refresh();
  shown = null;
  store();
}

for (const button of buttons) button.addEventListener("click", () => answer(button.value));
$("queues").addEventListener("change", () => run && refresh());

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=radio], [type=file])");
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey || $("table-panel").hidden) return;
  const value = KEYS[event.key.toLowerCase()];
  if (!value || !run) return;
  $("label-card").scrollIntoView({ block: "nearest" });
  answer(value);
});

// An uploaded label replaces the browser's own for the same post, and the others stay.
$("sheet-file").addEventListener("change", async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  const read = ({ token }) => post(`uploads/${run.token}/sheets/${token}?${new URLSearchParams({ by: state.by })}`);
  const reply = await upload(file, "sheet")
    .then((sent) => (sent.message ? sent : read(sent)))
    .catch(() => ({ message: OFFLINE }));
  target.value = "";
  if (reply.expired) return run.onExpired();
  if (reply.message) return advise("sheet", reply.message);
  const uploaded = new Set(reply.labels.map(({ row }) => row));
  state = { by: reply.by, labels: [...state.labels.filter(({ row }) => !uploaded.has(row)), ...reply.labels] };
  await store();
  if (reply.warnings.length) advise("sheet", reply.warnings.join(" "));
});
