// Correcting a failed script where it stands.

import { act, action, button } from "./acting.js";
import { tick } from "./dialogs.js";
import { h } from "./dom.js";
import { go, redraw } from "./state.js";

export function repairEditor(run, script, draft) {
  async function send(what, rest, then) {
    Object.assign(draft, { busy: true, problem: "" });
    const body = { code: draft.code, repair: true, allow_changed: Boolean(draft.allowChanged) };
    const explain = (text) => editor.isConnected && Boolean((draft.problem = text));
    const editor = document.querySelector(".repair");
    const reply = await act(what, run, rest, body, { explain });
    draft.busy = false;
    if (reply && editor.isConnected) then?.(reply);
    redraw();
  }

  function selectFailingLine(editor) {
    const lines = editor.value.split("\n").slice(0, script.failed_line ?? 1);
    const end = lines.join("\n").length;
    editor.focus();
    editor.setSelectionRange(end - lines.at(-1).length, end);
  }

  const rows = Math.min(Math.max(script.code.split("\n").length + 1, 5), 20);
  const oninput = (event) => (draft.code = event.target.value);
  const preview = () => send(`Preview a repair of ${run.name}.`, "/preview", (plan) => go({ run: run.name, view: "plan", plan: plan.id }));
  return h(
    ".repair",
    h("textarea", { "aria-label": "Corrected script", rows, spellcheck: "false", autocapitalize: "off", wrap: "off", value: draft.code, oninput, onmount: selectFailingLine }),
    h("p.muted", "A repair starts from the variables before this script. Calls that have finished are answered from the record, and do not run again."),
    tick("Also run calls that are changed forms of finished ones", draft, "allowChanged"),
    h(
      ".actions",
      action(".primary", "Preview the repair", preview, { off: draft.busy }),
      action("", "Run the repair", () => send(`Repair ${run.name}.`, "/scripts"), { off: draft.busy }),
      button("", "Close", () => (draft.code = null)),
    ),
    draft.problem && h("p.problem", { role: "alert" }, draft.problem),
  );
}
