// Draws the report's Gantt chart. A lane's events are sorted and do not overlap, so drawing skips from
// pixel to pixel by binary search, and its cost hardly depends on how many events there are.

/**
 * A step's name, the index of its category, a line about it, and its planned nanoseconds.
 * @typedef {[string, number, string, number | null]} Step
 */
/**
 * `events` has three numbers for each event: the gap before it, its length and its step.
 * @typedef {{title: string, planned: boolean, events: number[]}} Lane
 */
/** @typedef {{focus: [number, number], steps: Step[], groups: {title: string, lanes: Lane[]}[]}} Chart */
/**
 * A lane, decoded and placed.
 * @typedef {object} Row
 * @property {string} title
 * @property {string} group
 * @property {boolean} planned
 * @property {number} top
 * @property {Float64Array} starts
 * @property {Float64Array} ends
 * @property {Uint32Array} steps
 */

const GUTTER = 124;
const AXIS = 22;
const HEADING = 22;
/** Browsers refuse a canvas much taller than this. */
const TALLEST = 12000;
const FONT = "11px system-ui, sans-serif";

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no #${id}`);
}

/** @type {Chart} */
const data = JSON.parse(element("data", HTMLScriptElement).text);
const chart = element("chart", HTMLCanvasElement);
const tip = element("tip", HTMLDivElement);
const laneCount = data.groups.reduce((sum, group) => sum + group.lanes.length, 0);
const rowHeight = Math.min(laneCount > 40 ? 16 : 22, TALLEST / (laneCount + data.groups.length));
const { rows, headings, height } = layOut();
const latest = rows.reduce((end, row) => Math.max(end, row.ends.at(-1) ?? 0), 1);
const earliest = rows.reduce((start, row) => Math.min(start, row.starts[0] ?? latest), latest);
/** The nanoseconds in view. */
const view = { start: 0, span: 1 };
/** For each step, whether it matches the search. */
let matches = data.steps.map(() => true);

function layOut() {
  /** @type {Row[]} */
  const rows = [];
  /** @type {{title: string, top: number}[]} */
  const headings = [];
  let top = 4;
  for (const group of data.groups) {
    const titled = group.lanes[0].title !== "";
    if (titled) {
      headings.push({ title: group.title, top: top + 3 });
      top += Math.min(HEADING, rowHeight) + 5;
    }
    for (const lane of group.lanes) {
      rows.push({
        ...decode(lane.events),
        title: lane.title,
        group: group.title,
        planned: lane.planned,
        top,
      });
      top += rowHeight;
    }
  }
  return { rows, headings, height: Math.ceil(top + 4) };
}

/** @param {number[]} events */
function decode(events) {
  const count = events.length / 3;
  const [starts, ends, steps] = [new Float64Array(count), new Float64Array(count), new Uint32Array(count)];
  for (let index = 0, reached = 0; index < count; index++) {
    starts[index] = reached + events[3 * index];
    reached = starts[index] + events[3 * index + 1];
    ends[index] = reached;
    steps[index] = events[3 * index + 2];
  }
  return { starts, ends, steps };
}

/**
 * The index of the first of `sorted`, from `low` on, that is at least `value`.
 * @param {Float64Array} sorted
 * @param {number} value
 */
function search(sorted, value, low = 0) {
  let high = sorted.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Nanoseconds for people, with enough digits to tell apart times that differ by `grain`.
 * @param {number} time
 */
function format(time, grain = Math.abs(time) / 100) {
  const unit = Math.min(3, Math.max(0, Math.floor(Math.log10(Math.abs(time)) / 3)));
  const decimals = Math.min(3 * unit, Math.max(0, -Math.floor(Math.log10(grain / 1000 ** unit))));
  return `${Number((time / 1000 ** unit).toFixed(decimals))} ${["ns", "µs", "ms", "s"][unit]}`;
}

/** Nanoseconds per pixel. */
const grain = () => view.span / Math.max(1, chart.clientWidth - GUTTER);
/** @param {number} x */
const timeAt = (x) => view.start + (x - GUTTER) * grain();
/** @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/**
 * Sizes a canvas for the screen and clears it.
 * @param {HTMLCanvasElement} canvas
 * @param {number} height
 */
function prepare(canvas, height) {
  const ratio = Math.min(devicePixelRatio, (2 * TALLEST) / height);
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * ratio;
  canvas.height = height * ratio;
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser cannot draw on a canvas");
  context.scale(ratio, ratio);
  context.font = FONT;
  context.textBaseline = "middle";
  return context;
}

function draw() {
  const [axis, context] = [prepare(element("axis", HTMLCanvasElement), AXIS), prepare(chart, height)];
  const [width, scale] = [chart.clientWidth, grain()];
  const palette = { fills: ["kernel", "transfer", "host"].map(colour), ink: colour("ink") };
  const [quiet, band] = [colour("quiet"), colour("band")];
  drawGrid(axis, context);
  for (const { title, top } of headings) {
    context.fillStyle = band;
    context.fillRect(0, top, width, Math.min(HEADING, rowHeight));
    context.fillStyle = palette.ink;
    context.font = `bold ${FONT}`;
    context.fillText(title, 8, top + Math.min(HEADING, rowHeight) / 2 + 1);
  }
  context.font = FONT;
  for (const row of rows) {
    context.fillStyle = row.title ? quiet : colour("critical");
    if (rowHeight >= 10)
      context.fillText(row.title || row.group, 8, row.top + rowHeight / 2 + 1, GUTTER - 12);
    drawRow(context, row, { width, scale, ...palette });
  }
  const times = [view.start, view.start + view.span].map((time) =>
    format(time - data.focus[0], view.span / 100),
  );
  element("range", HTMLOutputElement).value = times.join(" to ");
}

/**
 * Times on the axis count from the start of the run in focus.
 * @param {CanvasRenderingContext2D} axis
 * @param {CanvasRenderingContext2D} context
 */
function drawGrid(axis, context) {
  const [scale, start] = [grain(), view.start - data.focus[0]];
  const decade = 10 ** Math.max(0, Math.floor(Math.log10(90 * scale)));
  const step = decade * ([1, 2, 5].find((factor) => factor * decade >= 90 * scale) ?? 10);
  axis.fillStyle = colour("quiet");
  context.fillStyle = colour("rule");
  for (let tick = Math.ceil(start / step) * step; tick < start + view.span; tick += step) {
    const x = Math.round(GUTTER + (tick - start) / scale);
    axis.fillRect(x, AXIS - 6, 1, 6);
    axis.fillText(tick === 0 ? "0" : format(tick, step), x + 3, AXIS / 2);
    context.fillRect(x, 0, 1, height);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Row} row
 * @param {{width: number, scale: number, fills: string[], ink: string}} style
 */
function drawRow(context, row, { width, scale, fills, ink }) {
  const end = view.start + view.span;
  let index = search(row.ends, view.start);
  while (index < row.ends.length && row.starts[index] < end) {
    const left = Math.max(GUTTER, GUTTER + (row.starts[index] - view.start) / scale);
    const right = Math.min(width, GUTTER + (row.ends[index] - view.start) / scale);
    const [name, category] = data.steps[row.steps[index]];
    const shown = Math.max(1, right - left - (right - left > 4 ? 1 : 0));
    const strength = matches[row.steps[index]] ? 1 : 0.15;
    context.globalAlpha = strength * (row.planned ? 0.4 : 1);
    context.fillStyle = fills[category];
    context.fillRect(left, row.top + rowHeight * 0.1, shown, rowHeight * 0.8);
    if (shown > 28 && rowHeight >= 14) {
      context.globalAlpha = strength;
      context.fillStyle = row.planned ? ink : "#fff";
      context.fillText(fitted(context, name, shown - 8), left + 4, row.top + rowHeight / 2 + 1);
    }
    index = search(row.ends, view.start + (left + shown - GUTTER) * scale, index + 1);
  }
  context.globalAlpha = 1;
}

/**
 * As much of `text` as fits in `room` pixels.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} room
 */
function fitted(context, text, room) {
  const needed = context.measureText(text).width;
  if (needed <= room) return text;
  const letters = [...text];
  return `${letters.slice(0, Math.max(0, Math.floor((letters.length * room) / needed) - 2)).join("")}…`;
}

/**
 * @param {number} start
 * @param {number} span
 */
function show(start, span) {
  view.span = Math.min(Math.max(span, 20), 2 * (latest - earliest) + 20);
  view.start = Math.min(Math.max(start, earliest - view.span / 2), latest - view.span / 2);
  draw();
}

/**
 * @param {number} start
 * @param {number} end
 */
function fit(start, end) {
  show(start - (end - start) * 0.005, (end - start) * 1.02);
}

/** @param {number} factor */
function zoom(factor, centre = view.start + view.span / 2) {
  const span = Math.min(Math.max(view.span * factor, 20), 2 * (latest - earliest) + 20);
  show(centre - ((centre - view.start) * span) / view.span, span);
}

/**
 * The event under the pointer, or within a few pixels of it.
 * @param {MouseEvent} pointer
 */
function hit(pointer) {
  const box = chart.getBoundingClientRect();
  const [x, y] = [pointer.clientX - box.left, pointer.clientY - box.top];
  const row = rows.find(({ top }) => y >= top && y < top + rowHeight);
  if (!row || x < GUTTER) return undefined;
  const time = timeAt(x);
  /** @param {number} index */
  const distance = (index) =>
    index in row.ends ? Math.max(row.starts[index] - time, time - row.ends[index]) : Infinity;
  const next = search(row.ends, time);
  const index = distance(next - 1) < distance(next) ? next - 1 : next;
  if (distance(index) > 3 * grain()) return undefined;
  return { row, start: row.starts[index], end: row.ends[index], step: data.steps[row.steps[index]] };
}

/** @param {MouseEvent} pointer */
function hover(pointer) {
  const found = hit(pointer);
  tip.hidden = !found;
  if (!found) return;
  const { row, start, end, step } = found;
  const [name, , detail, planned] = step;
  const took = `${row.planned ? "planned" : "took"} ${format(end - start)}`;
  const lines = [
    name,
    planned === null ? took : `${took}, planned ${format(planned)}`,
    `starts at ${format(start - data.focus[0], view.span / 1000)}`,
    detail,
    row.title && `${row.group}, ${row.title}`,
  ];
  tip.textContent = lines.filter(Boolean).join("\n");
  tip.style.left = `${Math.max(0, Math.min(pointer.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(pointer.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

/** @param {WheelEvent} wheel */
function scroll(wheel) {
  const x = wheel.clientX - chart.getBoundingClientRect().left;
  // Over the lanes' names, the wheel scrolls the page.
  if (x < GUTTER) return;
  wheel.preventDefault();
  const pixels = wheel.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY))
    show(view.start + wheel.deltaX * pixels * grain(), view.span);
  else zoom(1.002 ** (wheel.deltaY * pixels), timeAt(x));
  hover(wheel);
}

/** @type {Record<string, (() => void) | undefined>} */
const keys = {
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
  ArrowLeft: () => show(view.start - view.span / 5, view.span),
  ArrowRight: () => show(view.start + view.span / 5, view.span),
};
const buttons = {
  fit: () => fit(...data.focus),
  all: () => fit(earliest, latest),
  in: () => zoom(0.5),
  out: () => zoom(2),
};
for (const [id, action] of Object.entries(buttons)) element(id, HTMLButtonElement).onclick = action;

const find = element("find", HTMLInputElement);
find.addEventListener("input", () => {
  const wanted = find.value.toLowerCase();
  matches = data.steps.map(([name]) => name.toLowerCase().includes(wanted));
  draw();
});
chart.addEventListener("wheel", scroll, { passive: false });
chart.addEventListener("keydown", (key) => keys[key.key]?.());
chart.addEventListener("pointerdown", (pointer) => chart.setPointerCapture(pointer.pointerId));
chart.addEventListener("pointermove", (pointer) => {
  if (pointer.buttons) show(view.start - pointer.movementX * grain(), view.span);
  hover(pointer);
});
chart.addEventListener("pointerleave", () => {
  tip.hidden = true;
});
chart.addEventListener("dblclick", (pointer) => {
  const found = hit(pointer);
  if (found) fit(found.start, found.end);
});
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
buttons.fit();
