// The first tab. A verdict is shown as current only while the fields hold what it was made from.

import { $, advise } from "./fields.js";
import { sentPicture, setPicture } from "./picture.js";
import { OFFLINE, call } from "./server.js";

const FIELDS = ["text", "attributes", "writing"];
const WAITING = $("state").textContent;
const filled = new Set(); // the fields that the model has filled in, which belong to the picture and go with it
let latest = 0; // numbers the checks. Only the latest one's reply counts.
let judged = null; // the fields' values for the verdict that is shown
let busy = false;

const values = () => FIELDS.map((name) => $(name).value);

function showState() {
  const stale = Boolean(judged) && (busy || values().some((value, index) => value !== judged[index]));
  const idle = stale ? "Out of date: the post has changed. Check again." : judged ? "" : WAITING;
  const state = busy ? "Checking…" : idle;
  if ($("state").textContent !== state) $("state").textContent = state; // or a screen reader repeats it at each key
  $("result").classList.toggle("stale", stale);
}

async function ask(asked, again = false) {
  const picture = await sentPicture(again);
  if (picture.message) return picture;
  const reply = await call("check", [picture.token, ...asked]);
  if (!reply.expired) return reply;
  return again ? { field: "picture", message: "Add the picture again." } : ask(asked, true);
}

async function check() {
  const own = ++latest;
  const asked = values();
  for (const field of [...FIELDS, "post"]) advise(field, "");
  busy = true;
  showState();
  const reply = await ask(asked).catch(() => ({ message: OFFLINE }));
  if (own !== latest) return;
  busy = false;
  if (reply.message) advise(reply.field ?? "post", reply.message);
  else showVerdict(reply, asked);
  showState();
  const typing = FIELDS.includes(document.activeElement.id) && values().some((value, at) => value !== judged?.[at]);
  if (!reply.message && !typing) $("verdict").scrollIntoView({ block: "nearest" });
}

function showVerdict(reply, asked) {
  judged = asked;
  FIELDS.forEach((name, index) => {
    if (reply[name] && !asked[index] && !$(name).value) {
      $(name).value = reply[name];
      judged[index] = $(name).value;
      filled.add(name);
    }
  });
  $("answer").innerHTML = reply.verdict;
  $("why").innerHTML = reply.why;
}

$("picture").addEventListener("picture", () => {
  latest++;
  [judged, busy] = [null, false];
  for (const name of filled) $(name).value = "";
  filled.clear();
  $("answer").innerHTML = $("why").innerHTML = "";
  showState();
});

for (const name of FIELDS) {
  $(name).addEventListener("input", () => {
    filled.delete(name);
    advise(name, "");
    showState();
  });
}

$("text").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  check();
});

$("post").addEventListener("submit", (event) => {
  event.preventDefault();
  check();
});

for (const example of $("examples").children) {
  example.addEventListener("click", () => {
    const { text, image, attributes } = example.dataset;
    const fetched = async () => new File([await (await fetch(image)).blob()], "example.png");
    setPicture(image ? fetched() : null);
    [$("text").value, $("attributes").value, $("writing").value] = [text, attributes, ""];
    if (attributes && image) filled.add("attributes");
    check();
    $("verdict").scrollIntoView({ block: "nearest" });
  });
}
