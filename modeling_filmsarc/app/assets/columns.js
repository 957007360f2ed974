// The first rows of an upload, and the choice of the columns that will be read.

import { $, element } from "./fields.js";

const choices = [...$("table").querySelectorAll("select")];
let columns = [];

// `kept` has the choices that win over the guesses, where their columns still exist.
export function showColumns(preview, kept = {}) {
  columns = preview.columns ?? [];
  for (const choice of choices) {
    choice.replaceChildren(new Option("(none)", ""), ...columns.map(({ name }) => new Option(name, name)));
    const isKept = kept[choice.name] === "" || columns.some(({ name }) => name === kept[choice.name]);
    choice.value = isKept ? kept[choice.name] : (preview.guesses?.[choice.name] ?? "");
  }
  $("table-preview").hidden = !columns.length;
  showRows();
}

// The columns that are read come first, so that a narrow screen shows them.
function showRows() {
  const chosen = choices.flatMap((choice) => columns.filter(({ name }) => name === choice.value));
  const rows = [];
  for (const { name, cells } of new Set([...chosen, ...columns])) {
    const roles = choices.filter(({ value }) => value === name).map(({ dataset }) => dataset.role);
    const look = { className: roles.length ? "" : "unread", dir: "auto" };
    const head = element("th", look, element("small", {}, roles.join(", ") || "Not read"), name);
    [head, ...cells.map((cell) => element("td", { ...look, title: cell }, cell))].forEach((cell, at) => {
      (rows[at] ??= element("tr")).append(cell);
    });
  }
  $("rows").replaceChildren(...rows);
}

for (const choice of choices) choice.addEventListener("change", showRows);
