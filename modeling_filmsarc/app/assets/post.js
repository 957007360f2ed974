// The first tab. A verdict is shown as current only while the fields hold what it was made from.

import { $, advise } from "./fields.js";
import { sentImage, setImage } from "./image.js";
import { OFFLINE, call } from "./server.js";

const FIELDS = ["text", "context", "attributes", "writing"];
const WAITING = $("state").textContent;
let latest = 0; // numbers the checks. Only the latest one's reply counts.
let judged = null; // the values for the verdict that is shown
let busy = false;
let filledIn = {}; // the words about the image that came from the model, and not from the visitor

// A writing of null leaves it to the model, and an empty one says that there is none.
function values() {
  const typed = Object.fromEntries(FIELDS.map((name) => [name, $(name).value === filledIn[name] ? "" : $(name).value]));
  return { ...typed, writing: $("unwritten").checked ? "" : typed.writing.trim() || null };
}

const hasChanged = () => FIELDS.some((name) => values()[name] !== judged?.[name]);

function showState() {
  const stale = Boolean(judged) && (busy || hasChanged());
  const idle = stale ? "Out of date: the post has changed. Check again." : judged ? "" : WAITING;
  const state = busy ? "Checking…" : idle;
  if ($("state").textContent !== state) $("state").textContent = state; // or a screen reader repeats it at each key
  $("result").classList.toggle("stale", stale);
  $("writing").disabled = $("unwritten").checked;
}

async function ask(asked, again = false) {
  const image = await sentImage(again);
  if (image.message) return image;
  const reply = await call("check", [image.token, asked]);
  if (!reply.expired) return reply;
  return again ? { field: "image", message: "Add the image again." } : ask(asked, true);
}

async function check() {
  const own = ++latest;
  await sentImage().catch(() => {}); // a new image may clear the words about the old one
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
  const typing = FIELDS.includes(document.activeElement.id) && hasChanged();
  if (!reply.message && !typing) $("verdict").scrollIntoView({ block: "nearest" });
}

function showVerdict(reply, asked) {
  judged = asked;
  for (const name of FIELDS) {
    if (name in reply && !asked[name] && values()[name] === asked[name]) $(name).value = filledIn[name] = reply[name];
  }
  $("answer").innerHTML = reply.verdict;
  $("why").innerHTML = reply.why;
  for (const box of $("why").querySelectorAll(".words")) box.scrollTop = (box.querySelector("mark")?.offsetTop ?? 0) - 8;
}

function clearImageWords() {
  $("attributes").value = $("writing").value = "";
  $("unwritten").checked = false;
}

// An image's words go with it, whoever wrote them. Those typed before there was one are meant for the first.
$("image").addEventListener("imagereplaced", clearImageWords);
$("image").addEventListener("imagechosen", () => {
  latest++;
  [judged, busy] = [null, false];
  $("answer").innerHTML = $("why").innerHTML = "";
  showState();
});

for (const name of FIELDS) {
  $(name).addEventListener("input", () => advise(name, ""));
  $(name).addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    check();
  });
}

$("post").addEventListener("input", showState);
$("post").addEventListener("submit", (event) => {
  event.preventDefault();
  check();
});

// A word processor copies an image of the text with the text, so in a field the text wins.
document.addEventListener("paste", (event) => {
  if ($("post-panel").hidden) return;
  const [file] = event.clipboardData.files;
  const text = event.clipboardData.getData("text/plain");
  if (text && FIELDS.includes(document.activeElement.id)) return;
  if (file && !$("image").hidden) setImage(file);
  else if (text) $("text").focus(); // The browser then pastes it there.
});

for (const example of $("examples").children) {
  example.addEventListener("click", () => {
    const { image, ...typed } = example.dataset;
    const fetched = async () => new File([await (await fetch(image)).blob()], "example.png");
    setImage(null);
    if (image) setImage(fetched());
    clearImageWords();
    for (const [name, value] of Object.entries(typed)) $(name).value = value;
    check();
    $("verdict").scrollIntoView({ block: "nearest" });
  });
}
