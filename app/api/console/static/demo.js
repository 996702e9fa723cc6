// The two controls of `tidegate demo`. No other gateway serves this file.

import { pause } from "./admin.js";
import { byId, html, show } from "./dom.js";
import { count } from "./format.js";

const FOLLOW_MS = 500;

export function addDemoControls(admin, playground) {
  const kill = html("button", { type: "button", disabled: "" }, "Kill the answering worker");
  const burst = html("button", { type: "button" }, "Start a burst");
  const status = html("p", { id: "demo-status", role: "status" }, "Press Send, then kill the worker in mid-answer.");
  const title = html("p", { id: "demo-title", class: "quiet" }, "Only in the demo");
  const buttons = html("div", { class: "buttons" }, kill, burst);
  byId("ask").after(html("div", { id: "demo", role: "group", "aria-labelledby": title.id }, title, buttons, status));

  playground.addEventListener("change", () => (kill.disabled = !playground.worker));

  const onClick = (button, act) =>
    button.addEventListener("click", async () => {
      button.disabled = true;
      await act().catch((error) => show(status, html("span", { class: "problem" }, error.message)));
    });

  onClick(kill, async () => {
    const killed = await admin.call("POST", `demo/workers/${encodeURIComponent(playground.worker)}/kill`);
    show(status, `Killed ${killed.worker}. It starts again in ${killed.restart_after} s.`);
  });

  onClick(burst, async () => {
    try {
      let state = await admin.call("POST", "demo/burst");
      show(status, `${state.clients} clients are asking at once, more than the slots and the queue hold.`);
      while (state.running) {
        await pause(FOLLOW_MS);
        state = await admin.call("GET", "demo/burst");
      }
      const failed = state.failed ? `, ${count(state.failed)} failed` : "";
      show(status, `The burst is over: ${count(state.served)} served, ${count(state.rejected)} got a 503${failed}.`);
    } finally {
      burst.disabled = false;
    }
  });
}
