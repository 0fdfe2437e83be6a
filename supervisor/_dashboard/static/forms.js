// What every form that steers a run shares: its fields, its buttons and its line for the outcome.
import { post } from "./api.js";
import { h } from "./dom.js";

let toastTimer;

function toast(text) {
  const node = Object.assign(document.querySelector("#toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (node.hidden = true), 8000);
}

/** The outcome's line has a fixed height, so that nothing below moves when it speaks. */
export const form = (...children) => h("fieldset", children, h("p.outcome", { role: "status", tabIndex: -1 }));

export function say(set, text, tone = "") {
  Object.assign(set.querySelector(".outcome"), { textContent: text, className: `outcome ${tone}` });
}

/** A closed form keeps its place and its text. Focus goes to its outcome, never to another button. */
export function setOpen(set, isOpen) {
  if (!isOpen && document.activeElement.matches("button") && set.contains(document.activeElement)) {
    set.querySelector(".outcome").focus({ preventScroll: true });
  }
  set.classList.toggle("closed", !isOpen);
  for (const button of set.querySelectorAll("button")) button.disabled = !isOpen;
}

/** What is typed stays in the tab's storage, under `draft`, until it has been sent. */
export function field(label, draft, more = {}) {
  const input = h("input.grow", { placeholder: label, ariaLabel: label, ...more });
  if (!draft) return input;
  const key = (input.dataset.draft = JSON.stringify(draft));
  input.value = sessionStorage.getItem(key) ?? input.value;
  input.addEventListener("input", () => sessionStorage.setItem(key, input.value));
  return input;
}

export function onEnter(input, act) {
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.repeat || event.isComposing) return;
    event.preventDefault();
    act();
  });
}

/**
 * A button that posts `fields()` about `run`, and then says `did(id)`, where `id` is that of the run
 * that goes on. Enter in one of `inputs` presses it.
 */
export function doer(spec, label, run, { fields, did, inputs = [], then }) {
  async function onclick(event) {
    const set = button.closest("fieldset");
    // The second click of a double click may land on a button that the first one brought up.
    if (event.detail > 1 || set.ariaBusy === "true") return;
    set.ariaBusy = "true";
    try {
      const action = { id: run.id, user: run.user, number: run.number, ...fields() };
      const { id, by } = await post(action);
      for (const input of inputs) sessionStorage.removeItem(input.dataset.draft);
      set.dataset.answered = "yes";
      for (const input of set.querySelectorAll("input")) input.readOnly = true;
      say(set, did(id), "done");
      setOpen(set, false);
      toast(`${did(id)}${action.verb === "cancel" ? "" : whoRuns(id, by)}`);
      then?.(id);
    } catch (error) {
      say(set, error.message, "refusal");
    }
    set.ariaBusy = "false";
    dispatchEvent(new Event("changed"));
  }
  const button = h(spec, { onclick }, label);
  for (const input of inputs) onEnter(input, () => button.click());
  return button;
}

function whoRuns(id, by) {
  if (by === "daemon") return "";
  if (by) return ` No daemon is up, so the dashboard keeps ${id} going.`;
  return ` It is only recorded: the dashboard waits for too many runs. 'perdure serve' would run ${id}.`;
}

export const call = (c) => h(".call", h("b", c.name), h("span.dim", ` step ${c.step}`, c.run && ` of ${c.run}`, c.if_changed && ", only if its arguments change"), h("pre", c.arguments));
