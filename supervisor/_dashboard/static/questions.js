// What a run asks of a person. A question that is on the screen never moves, changes or goes away.
import { h } from "./dom.js";
import { call, doer, field, form, onEnter, say, setOpen } from "./forms.js";
import { runName, utc } from "./parts.js";

const UNITS = { max_tokens: "tokens", max_cost_usd: "dollars", max_wall_clock: "seconds" };
const SETTLE_MS = 1000;

/** By a key that is new for each asking, a function that draws the question. */
function questionsOf(run) {
  const isParked = run.status === "parked";
  const doubts = isParked ? run.in_doubt.map((c) => [`doubt ${c.seq}`, () => doubt(run, c)]) : [];
  const approvals = run.approvals.map((c) => [`approval ${c.seq}`, () => approval(run, c)]);
  const isAsking = { in_doubt: doubts, approval: approvals }[run.reason]?.length;
  const resumes = isParked && !isAsking ? [[`resume ${run.attempt}`, () => resume(run)]] : [];
  return new Map([...doubts, ...approvals, ...resumes]);
}

/** The questions of one run, in `node`. New ones only ever go after those that are there. */
export function questionList(node) {
  const shown = new Map(), settling = new Set();
  let asked = new Map();
  function mark() {
    for (const [key, set] of shown) {
      if (set.dataset.answered || set.ariaBusy === "true") continue;
      if (!asked.has(key)) say(set, "This is no longer open: it was answered elsewhere, or the run went on.", "gone");
      else if (set.querySelector(".gone")) say(set, "");
      setOpen(set, asked.has(key) && !settling.has(key));
    }
  }
  return {
    /** Close those that are no longer asked, and return how many new ones are not shown. */
    update(run) {
      asked = questionsOf(run);
      mark();
      return [...asked.keys()].filter((key) => !shown.has(key)).length;
    },
    /** One that comes unbidden may land under a pointer, so for a moment it takes no click. */
    showNew(isUnbidden) {
      for (const [key, draw] of asked) {
        if (shown.has(key)) continue;
        shown.set(key, node.appendChild(draw()));
        if (isUnbidden) settling.add(key);
        if (isUnbidden) setTimeout(() => settling.delete(key) && mark(), SETTLE_MS);
      }
      mark();
    },
  };
}

const draft = (run, ...rest) => [run.user, run.id, run.created, ...rest];
const callName = (run, c) => `${c.name} (step ${c.step}) of ${runName(run)}`;

function doubt(run, c) {
  const { step, seq } = c, name = callName(run, c);
  const result = field(`Its result as JSON: ${c.returns}`, draft(run, step, "result"));
  const error = field("An error for the actor", draft(run, step, "error"));
  return form(h("h3", "Did this call take effect?"), call(c), c.why && h("p.prose.dim", c.why),
    h(".answers",
      result, doer("button.primary", "It took effect", run, {
        inputs: [result], fields: () => ({ verb: "done", step, seq, text: result.value }), did: () => `Recorded that ${name} took effect.`,
      }),
      error, doer("button", "Fail the step", run, {
        inputs: [error], fields: () => ({ verb: "fail", step, seq, text: error.value }), did: () => `Failed ${name}.`,
      }),
      h("span.dim", "If it did not take effect:"), doer("button", "Run it again", run, {
        fields: () => ({ verb: "retry", step, seq }), did: () => `Recorded that ${name} is to run again.`,
      })));
}

function approval(run, c) {
  const { step, seq } = c, name = callName(run, c);
  const by = field("Your name", null, { value: localStorage.getItem("name") ?? "", className: "by", oninput: shareName });
  const reason = field("A reason, if you deny it", draft(run, step, "reason"));
  const deny = doer("button", "Deny", run, {
    fields: () => ({ verb: "deny", step, seq, text: reason.value, by: by.value }), did: () => `Denied ${name}.`,
    then: () => sessionStorage.removeItem(reason.dataset.draft),
  });
  const approve = doer("button.primary", "Approve", run, {
    fields: () => ({ verb: "approve", step, seq, by: by.value }), did: () => `Approved ${name}.`,
  });
  // Enter in a field never approves, and denies only with a reason.
  onEnter(by, () => reason.focus());
  onEnter(reason, () => (reason.value.trim() ? deny.click() : deny.focus()));
  const fate = c.on_timeout === "approve" ? "approved" : "denied";
  return form(h("h3", "Allow this call?"), call(c), c.problem && h("p.prose.warning", c.problem),
    c.deadline && h("p.dim", `With no answer, it is ${fate} at `, utc(c.deadline), "."),
    h(".line.verdict", by, reason, deny, approve));
}

function shareName({ target }) {
  localStorage.setItem("name", target.value);
  for (const other of document.querySelectorAll("input.by:not(:read-only)")) if (other !== target) other.value = target.value;
}

function resume(run) {
  const parked = { id: run.id, attempt: run.attempt }, why = h("p.prose", run.detail);
  if (!run.raise) {
    return form(h("h3", "Let it go on?"), why,
      doer("button.primary", "Resume", run, { fields: () => ({ verb: "resume", parked }), did: () => `Resumed ${runName(run)}.` }));
  }
  const { id, cap, suggested } = run.raise, owner = id === run.id ? run : { id, user: run.user };
  const amount = field(cap, draft(run, cap), { type: "number", step: "any", value: suggested });
  function fields() {
    if (!amount.value) throw new Error(`Give the new ${cap} as a number of ${UNITS[cap]}.`);
    return { verb: "resume", parked, caps: { [cap]: Number(amount.value) } };
  }
  const did = () => `Set ${cap} of ${runName(owner)} to ${amount.value}, and resumed ${runName(run)}.`;
  return form(h("h3", "Give it more budget?"), why,
    h(".line", h("span", `New ${cap}${owner === run ? "" : ` of ${id}`}, in ${UNITS[cap]}`), amount,
      doer("button.primary", "Raise budget", owner, { inputs: [amount], fields, did })));
}
