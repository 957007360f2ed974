// The page's elements, and the lasting messages at its fields.

export const $ = (id) => document.getElementById(id);
const input = (field) => $(`${field}-file`) ?? $(field);

export function advise(field, message) {
  $(`${field}-problem`).textContent = message;
  if (!message) return input(field).removeAttribute("aria-invalid");
  input(field).setAttribute("aria-invalid", "true");
  $(`${field}-problem`).scrollIntoView({ block: "nearest" });
}

// A string among the children stays text.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
