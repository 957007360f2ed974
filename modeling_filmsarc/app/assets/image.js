// The image field. Its preview comes from the server, and so is the image as the model sees it.

import { $, advise } from "./fields.js";
import { OFFLINE, upload } from "./server.js";

let file = null; // or a promise of one
let sent = null; // a promise of the server's reply to it
let accepted = null; // the last file that was an image

export function setImage(chosen) {
  [file, sent] = [chosen, null];
  advise("image", "");
  show(null);
  $("image").dispatchEvent(new Event("imagechosen"));
  if (!chosen) accept(null);
  if (chosen) sentImage().catch(() => file === chosen && advise("image", OFFLINE));
}

// Gives { token }, or advice. `again` sends the file anew, when the server no longer has it.
export async function sentImage(again = false) {
  if (!file) return { token: "" };
  if (again || !sent) sent = Promise.resolve(file).then((one) => upload(one, "image"));
  const own = sent;
  try {
    const reply = await own;
    if (sent === own) {
      advise("image", reply.message ?? "");
      show(reply.preview);
      if (reply.token) accept(file);
    }
    return reply;
  } catch (error) {
    if (sent === own) sent = null;
    throw error;
  }
}

// A file that is refused replaces no image, and so it leaves the words about the image as they are.
function accept(next) {
  if (accepted && accepted !== next) $("image").dispatchEvent(new Event("imagereplaced"));
  accepted = next;
}

function show(preview) {
  if (preview) $("preview").src = preview;
  $("preview").hidden = !preview;
  $("image-hint").hidden = Boolean(preview);
  $("remove").hidden = !file;
}

$("image-file").addEventListener("change", ({ target }) => {
  if (target.files.length) setImage(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});
$("remove").addEventListener("click", () => {
  setImage(null);
  $("image-file").focus();
});
