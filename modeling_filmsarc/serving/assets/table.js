// The second tab.

import { $, advise } from "./fields.js";
import { OFFLINE, call, upload } from "./server.js";

const [progress, frame] = ["progress", "iframe"].map((name) => document.querySelector(name));
const number = (count) => count.toLocaleString("en");

function showProgress({ done, total }) {
  if (done === undefined) return;
  Object.assign(progress, { max: total, value: done });
  $("table-state").textContent = `Scored ${number(done)} of ${number(total)} posts…`;
}

function showResult(reply, token) {
  for (const name of ["scored", "report"]) {
    Object.assign($(name), { hidden: !reply[name], href: `uploads/${token}/${reply[name]}` });
  }
  frame.hidden = !reply.report;
  if (reply.report) frame.src = $("report").href;
  const lines = [
    reply.scored && `Scored ${number(reply.total - reply.failed)} of ${number(reply.total)} posts.`,
    reply.failed && "The file's column “error” says why the others failed.",
    reply.noted && `For ${number(reply.noted)} of them, the column “note” names a part that was not read.`,
  ];
  $("table-state").textContent = lines.filter(Boolean).join(" ");
  advise("table", reply.message ?? (reply.expired ? "Add the table again." : ""));
}

async function score(file) {
  if (!file) return showResult({ message: "Choose a table or an export first." });
  const sent = await upload(file, "table");
  const columns = ["text_column", "image_column", "by"].map((name) => $(name).value);
  showResult(sent.message ? sent : await call("score", [sent.token, ...columns], showProgress), sent.token);
}

function setBusy(busy) {
  for (const field of $("table").elements) field.disabled = busy;
  progress.hidden = !busy;
  progress.removeAttribute("value");
}

$("table-file").addEventListener("change", () => showResult({}));
$("table").addEventListener("submit", async (event) => {
  event.preventDefault();
  showResult({});
  $("table-state").textContent = "Reading the file…";
  setBusy(true);
  await score($("table-file").files[0]).catch(() => showResult({ message: OFFLINE }));
  setBusy(false);
});
