// Draws the timeline on a canvas, since a long trial has too many marks for the DOM.
"use strict";
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const marks = data.marks.map(([row, start, end, kind, run, text]) => (
  { row, start, end, kind, run, text }
));
const faults = marks.filter((mark) => mark.kind === "kill" || mark.kind === "fault");
const timeline = element("timeline"), overview = element("overview"), finder = element("find");
const LEFT = 88, TOP = 22, ROW = 16, LEAST_S = 0.02, FAULTS_AT_FIRST = 100;
const total = Math.max(data.duration_s, LEAST_S);
let from = 0, span = total, dragged = null;

const plotWidth = () => timeline.clientWidth - LEFT;
const xOf = (time) => LEFT + (time - from) / span * plotWidth();
const timeAt = (x) => from + (x - LEFT) / plotWidth() * span;

function prepare(canvas) {
  const style = getComputedStyle(canvas), colors = {}, pen = canvas.getContext("2d");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  const use = (name) => { pen.fillStyle = colors[name] ??= style.getPropertyValue(`--${name}`); };
  return [pen, use];
}

function drawOverview() {
  const [pen, use] = prepare(overview), height = overview.clientHeight;
  const bins = new Array(Math.max(Math.floor(plotWidth() / 3), 1)).fill(0);
  for (const { start } of faults) {
    bins[Math.max(Math.min(Math.floor(start / total * bins.length), bins.length - 1), 0)]++;
  }
  const most = Math.max(...bins, 1);
  use("faint");
  pen.fillText("all faults", 0, height - 14);
  use("kill");
  bins.forEach((count, i) => pen.fillRect(LEFT + 3 * i, height, 2, -count / most * (height - 10)));
  use("ink");
  pen.globalAlpha = 0.2;
  pen.fillRect(LEFT + from / total * plotWidth(), 0, Math.max(span / total * plotWidth(), 3), height);
}

function drawGrid(pen, use) {
  data.rows.forEach((label, row) => {
    use("band");
    if (row % 2 === 0) pen.fillRect(LEFT, TOP + row * ROW, plotWidth(), ROW);
    use("faint");
    pen.fillText(label, 0, TOP + row * ROW + 12);
  });
  const rough = span * 80 / Math.max(plotWidth(), 80), unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  for (let i = Math.ceil(from / step); i * step < from + span; i++) {
    use("rule");
    pen.fillRect(xOf(i * step), TOP - 14, 1, timeline.clientHeight);
    use("faint");
    pen.fillText(`${+(i * step).toFixed(3)} s`, xOf(i * step) + 4, TOP - 5);
  }
}

function drawTimeline() {
  const [pen, use] = prepare(timeline), wanted = finder.value.trim();
  drawGrid(pen, use);
  for (const mark of marks) {
    if (mark.end < from || mark.start > from + span) continue;
    const x = Math.max(xOf(mark.start), LEFT);
    use(mark.kind);
    pen.globalAlpha = wanted && mark.run && mark.run !== wanted ? 0.15 : 1;
    pen.fillRect(x, TOP + mark.row * ROW + 2, Math.max(xOf(mark.end) - x - 1, 2), ROW - 4);
  }
  pen.globalAlpha = 1;
  if (data.calm_at !== null && data.calm_at >= from) {
    use("ink");
    pen.fillRect(xOf(data.calm_at), TOP, 1, timeline.clientHeight);
    pen.fillText("calm", xOf(data.calm_at) + 4, TOP + 12);
  }
}

function show(start, length) {
  span = Math.min(Math.max(length, LEAST_S), total);
  from = Math.min(Math.max(start, 0), total - span);
  element("window").textContent =
    `${from.toFixed(2)} to ${(from + span).toFixed(2)} s of ${total.toFixed(1)} s`;
  drawOverview();
  drawTimeline();
}

function zoom(factor, about = from + span / 2) {
  const length = Math.min(Math.max(span * factor, LEAST_S), total);
  show(about - (about - from) * length / span, length);
}

function find() {
  const own = marks.filter((mark) => mark.run && mark.run === finder.value.trim());
  if (!own.length) return show(from, span);
  const start = own.reduce((least, mark) => Math.min(least, mark.start), Infinity);
  const length = own.reduce((most, mark) => Math.max(most, mark.end), 0) - start;
  show(start - length / 10, length * 1.2);
}

function describe(event) {
  const row = Math.floor((event.offsetY - TOP) / ROW), time = timeAt(event.offsetX);
  const distance = (mark) => Math.max(mark.start - time, time - mark.end, 0);
  const [mark] = marks
    .filter((each) => each.row === row && distance(each) <= span * 4 / plotWidth())
    .sort((a, b) => distance(a) - distance(b));
  if (!mark) return;
  const until = mark.end > mark.start ? ` to ${mark.end.toFixed(3)}` : "";
  element("detail").textContent =
    `${mark.start.toFixed(3)}${until} s: ${mark.run ? `${mark.run}, ` : ""}${mark.text}`;
}

const moves = {
  earlier: () => show(from - span / 2, span),
  later: () => show(from + span / 2, span),
  closer: () => zoom(0.5),
  wider: () => zoom(2),
  whole: () => show(0, total),
};
for (const [id, move] of Object.entries(moves)) element(id).onclick = move;
for (const button of document.querySelectorAll("button[data-run]")) {
  button.onclick = () => {
    finder.value = button.dataset.run;
    find();
    timeline.scrollIntoView({ block: "center" });
  };
}
finder.oninput = find;
overview.onpointerdown = overview.onpointermove = (event) => {
  if (event.buttons) show((event.offsetX - LEFT) / plotWidth() * total - span / 2, span);
};
timeline.onpointerdown = (event) => {
  dragged = timeAt(event.offsetX);
  timeline.setPointerCapture(event.pointerId);
  describe(event);
};
timeline.onlostpointercapture = () => { dragged = null; };
timeline.onpointermove = (event) => {
  if (dragged === null) describe(event);
  else show(from + dragged - timeAt(event.offsetX), span);
};
timeline.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(event.deltaY > 0 ? 1.25 : 0.8, timeAt(event.offsetX));
}, { passive: false });
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => show(from, span);

timeline.style.height = `${TOP + data.rows.length * ROW}px`;
show(0, faults.length > FAULTS_AT_FIRST ? total * FAULTS_AT_FIRST / faults.length : total);
