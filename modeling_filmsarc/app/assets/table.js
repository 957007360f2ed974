// The second tab. It does one thing at a time: it reads a file for its preview, or scores it.

import { showColumns } from "./columns.js";
import { $, advise, element } from "./fields.js";
import { forgetLabels, labelCount, startLabelling, stopLabelling } from "./labelling.js";
import { OFFLINE, call, upload } from "./server.js";
import { load, remove, save } from "./storage.js";

const REPORT_DELAY = 1500; // after the last label, in milliseconds
const form = $("table");
const [progress, frame] = ["progress", "iframe"].map((name) => document.querySelector(name));
const number = (count) => count.toLocaleString("en");
const posts = (count) => `${number(count)} ${count === 1 ? "post" : "posts"}`;
const settings = () => Object.fromEntries([...form.elements].filter(({ name }) => name).map(({ name, value }) => [name, value]));
let file = null;
let token = null; // by which the server knows the file
let preview = {};
let result = null; // the last run's reply, with the settings that it had
let running = null; // the controller of what is under way
let reading = null; // the promise of the preview that is under way
let reportTimer;

function showProgress({ done, total }) {
  if (done === undefined) return;
  Object.assign(progress, { max: total, value: done });
  $("table-state").textContent = `Read ${number(done)} of ${posts(total)}…`;
}

function showReply(reply, state = "") {
  $("table-state").textContent = reply.scored ? `Scored ${number(reply.verdicts)} of ${posts(reply.total)}.` : state;
  $("warnings").replaceChildren(...(reply.warnings ?? []).map((text) => element("p", { className: "notice" }, text)));
  $("more").open ||= (reply.fields ?? []).some((name) => $("more").contains(form.elements[name]));
  advise("table", reply.message ?? "");
}

function showStaleness() {
  const isStale = Boolean(result) && Object.entries(settings()).some(([name, value]) => value !== result.settings[name]);
  $("stale").hidden = !isStale;
  $("table-result").classList.toggle("stale", isStale);
}

function showResult(next) {
  result = next;
  $("table-result").hidden = !result;
  clearTimeout(reportTimer);
  stopLabelling();
  showStaleness();
  if (!result) return;
  const stem = `uploads/${token}/${encodeURIComponent(result.scored.replace(/-scored\.csv$/, ""))}`;
  $("scored").href = `${stem}-scored.csv`;
  $("report").href = `${stem}-report.html`;
  $("labels").href = `${stem}-labels.csv`;
  let delay = 0;
  const onChange = () => {
    $("labels").hidden = !labelCount();
    clearTimeout(reportTimer);
    // Unlike a new `src`, this adds nothing to the history, so Back leaves the page.
    reportTimer = setTimeout(() => frame.contentWindow.location.replace($("report").href), delay);
    delay = REPORT_DELAY;
  };
  const key = `labels ${result.hash} ${result.settings.text_column}`;
  startLabelling({ token, key, by: result.settings.by, onChange, onExpired: () => score(result.settings) });
}

function setRunning(controller, isScoring = false) {
  running = controller;
  $("settings").disabled = $("score").disabled = isScoring;
  $("table-drop").classList.toggle("busy", isScoring);
  $("running").hidden = !running;
  progress.removeAttribute("value");
}

// The file is sent first, if the server does not have it.
async function ask(name, chosen, signal, again = false) {
  if (again || !token) {
    const sent = await upload(file, "table");
    signal.throwIfAborted();
    if (sent.message) return sent;
    token = sent.token;
  }
  const reply = await call(name, [token, chosen], { onReply: showProgress, signal });
  if (!reply.expired) return reply;
  return again ? { message: "Add the table again." } : ask(name, chosen, signal, true);
}

// Gives the reply, or nothing once it is cancelled.
async function run(name, chosen, state) {
  running?.abort();
  const own = new AbortController();
  showReply({}, state);
  setRunning(own, name === "score");
  const reply = await ask(name, chosen, own.signal).catch(() => ({ message: OFFLINE }));
  if (own.signal.aborted) return;
  setRunning(null);
  showReply(reply);
  return reply;
}

function showPreview(next, kept) {
  preview = next;
  $("table-name").textContent = preview.count ? `${file.name}, with ${posts(preview.count)}` : file.name;
  $("more").hidden = false;
  showColumns(preview, kept);
}

async function read() {
  const reply = await run("preview", settings(), "Reading the file…");
  if (reply) showPreview(reply, preview.count ? settings() : {});
}

async function score(chosen) {
  showResult(null);
  const reply = await run("score", chosen, "Waiting for the model…");
  if (!reply?.scored) return false;
  const scored = { ...reply, settings: chosen };
  // A copy of the content outlasts changes to the file on disk.
  const copy = new File([await file.arrayBuffer().catch(() => file)], file.name);
  await save("table", { file: copy, token, preview, result: scored }).catch(console.warn);
  showResult(scored);
  return true;
}

$("table-file").addEventListener("change", ({ target }) => {
  const [chosen] = target.files;
  target.value = ""; // so that the same file can be chosen again
  if (!chosen) return;
  if ($("score").disabled) return advise("table", `${file.name} is being scored. Wait, or cancel that first.`);
  [file, token] = [chosen, null];
  form.reset(); // the settings belong to the last file
  showResult(null);
  showPreview({});
  reading = read();
});

for (const name of ["encoding", "records_path"]) form.elements[name].addEventListener("change", () => (reading = read()));
form.addEventListener("input", showStaleness);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!file) return advise("table", "Choose a table or an export first.");
  await reading;
  if (running) return;
  if (!preview.count) return (reading = read());
  const scoring = score(settings());
  $("cancel").focus();
  $((await scoring) ? "scored" : "score").focus();
});

$("cancel").addEventListener("click", () => {
  running.abort();
  setRunning(null);
  showReply({}, "Cancelled.");
  $("score").focus();
});

$("forget").addEventListener("click", async () => {
  if (labelCount() && !confirm(`This deletes your ${labelCount()} labels. Go on?`)) return;
  await Promise.all([remove("table"), forgetLabels()]);
  location.reload();
});

// The frame is as tall as the report, so the page scrolls as one, by keyboard too.
frame.addEventListener("load", () => {
  const report = frame.contentDocument.documentElement;
  new ResizeObserver(() => (frame.style.height = `${report.offsetHeight + 1}px`)).observe(report);
});

// If the server has lost the last result, labelling finds that out, and the file is scored again.
const saved = await load("table");
if (saved && !file) {
  ({ file, token } = saved);
  for (const input of form.querySelectorAll("input[name]")) input.value = saved.result.settings[input.name] ?? "";
  showPreview(saved.preview, saved.result.settings);
  showReply(saved.result);
  showResult(saved.result);
}
