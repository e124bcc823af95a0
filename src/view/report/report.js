// Draws the report's Gantt chart. A lane's events are sorted, so drawing skips from pixel to pixel by
// binary search, and its cost hardly depends on how many events there are.

/**
 * A step's name, the index of its category, a line about it, and its planned nanoseconds.
 * @typedef {[string, number, string, number | null]} Step
 */
/**
 * `events` has five numbers for each event: the gap before it, its length, its step, how far away the
 * event that it waited for is in the numbering, or 0, and the index in `CAUSES` of why.
 * @typedef {{title: string, planned: boolean, events: number[]}} Lane
 */
/** @typedef {{title: string, lanes: Lane[]}} Group */
/** @typedef {{focus: [number, number], steps: Step[], groups: Group[], path: number[]}} Chart */
/** @typedef {{title: string, group: string, planned: boolean, top: number}} Place */
/**
 * One time that a step was done. `holdup` is the number of the event that it waited for.
 * @typedef {{start: number, end: number, step: Step, place: Place, holdup?: number, cause: string}} Bar
 */
/**
 * A lane as it is drawn, with those of its bars that the search has found. The critical path is one too.
 * @typedef {{place: Place, bars: Bar[], found: Bar[]}} Row
 */

const CAUSES = ["which it needs", "which had its device or thread", "the last step to end before it"];
/** The narrowest that a bar is drawn if it is found or selected, in pixels. */
const MARK = 3;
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
const find = element("find", HTMLInputElement);
const laneCount = data.groups.reduce((sum, group) => sum + group.lanes.length, 1);
const rowHeight = Math.min(laneCount > 40 ? 16 : 22, TALLEST / (laneCount + data.groups.length));
const { lanes, headings, height } = layOut();
/** Every bar, by its number. */
const bars = lanes.flatMap((row) => row.bars);
/** @type {Row} */
const path = {
  place: { title: "", group: "critical path", planned: false, top: 4 },
  bars: data.path.map((number) => bars[number]),
  found: [],
};
const rows = [path, ...lanes];
const latest = bars.reduce((end, bar) => Math.max(end, bar.end), 1);
const earliest = bars.reduce((start, bar) => Math.min(start, bar.start), latest);
/** The nanoseconds in view. */
const view = { start: 0, span: 1 };
/** The width of the lanes' names. */
let gutter = 0;
/**
 * The measured bars that the search has found, by start.
 * @type {Bar[]}
 */
let matches = [];
/** @type {{row: Row, bar: Bar} | undefined} */
let selected;

function layOut() {
  /** @type {Row[]} */
  const lanes = [];
  /** @type {{title: string, top: number}[]} */
  const headings = [];
  let top = 4 + rowHeight;
  let count = 0;
  for (const group of data.groups) {
    headings.push({ title: group.title, top: top + 3 });
    top += Math.min(HEADING, rowHeight) + 5;
    for (const { title, planned, events } of group.lanes) {
      const place = { title, group: group.title, planned, top };
      const bars = decode(events, place, count);
      lanes.push({ place, bars, found: [] });
      count += bars.length;
      top += rowHeight;
    }
  }
  return { lanes, headings, height: Math.ceil(top + 4) };
}

/**
 * @param {number[]} events
 * @param {Place} place
 * @param {number} first The number of the lane's first event.
 */
function decode(events, place, first) {
  /** @type {Bar[]} */
  const bars = [];
  for (let at = 0, end = 0; at < events.length; at += 5) {
    const [gap, length, step, distance, cause] = events.slice(at, at + 5);
    const start = end + gap;
    end = start + length;
    const holdup = distance === 0 ? undefined : first + bars.length + distance;
    bars.push({ start, end, step: data.steps[step], place, holdup, cause: CAUSES[cause] });
  }
  return bars;
}

/**
 * The index of the first of `sorted`, from `low` on, that ends at `time` or later.
 * @param {Bar[]} sorted
 * @param {number} time
 */
function search(sorted, time, low = 0) {
  let high = sorted.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle].end < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * @param {Bar} bar
 * @param {number} time
 */
const distance = (bar, time) => Math.max(bar.start - time, time - bar.end);

/**
 * @param {Row} row
 * @param {number} time
 * @returns {Bar | undefined}
 */
function nearest(row, time) {
  const next = search(row.bars, time);
  const around = row.bars.slice(Math.max(0, next - 1), next + 2);
  // Where two bars of the critical path overlap, the later is drawn on top.
  const under = around.filter((bar) => distance(bar, time) <= 0).at(-1);
  return under ?? around.sort((a, b) => distance(a, time) - distance(b, time))[0];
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
const grain = () => view.span / Math.max(1, chart.clientWidth - gutter);
/** @param {number} x */
const timeAt = (x) => view.start + (x - gutter) * grain();
/** @param {number} time */
const xOf = (time) => gutter + (time - view.start) / grain();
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
  gutter = chart.clientWidth < 500 ? 84 : 124;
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
  for (const { place, bars, found } of rows) {
    context.fillStyle = place.title ? quiet : colour("critical");
    if (rowHeight >= 10)
      context.fillText(place.title || place.group, 8, place.top + rowHeight / 2 + 1, gutter - 12);
    const style = { width, scale, ...palette };
    drawBars(context, place, bars, { ...style, strength: find.value ? 0.15 : 1, least: 1 });
    drawBars(context, place, found, { ...style, strength: 1, least: MARK });
  }
  drawSelection(context);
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
    const x = Math.round(gutter + (tick - start) / scale);
    axis.fillRect(x, AXIS - 6, 1, 6);
    axis.fillText(tick === 0 ? "0" : format(tick, step), x + 3, AXIS / 2);
    context.fillRect(x, 0, 1, height);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Place} place
 * @param {Bar[]} bars
 * @param {{width: number, scale: number, fills: string[], ink: string, strength: number, least: number}} style
 */
function drawBars(context, place, bars, { width, scale, fills, ink, strength, least }) {
  const end = view.start + view.span;
  let index = search(bars, view.start);
  while (index < bars.length && bars[index].start < end) {
    const bar = bars[index];
    const until = Math.min(bar.end, bars[index + 1]?.start ?? Infinity);
    const left = Math.max(gutter, gutter + (bar.start - view.start) / scale);
    const right = Math.min(width, gutter + (until - view.start) / scale);
    const [name, category] = bar.step;
    const shown = Math.max(least, right - left - (right - left > 4 ? 1 : 0));
    context.globalAlpha = strength * (place.planned ? 0.4 : 1);
    context.fillStyle = fills[category];
    context.fillRect(left, place.top + rowHeight * 0.1, shown, rowHeight * 0.8);
    if (shown > 28 && rowHeight >= 14) {
      context.globalAlpha = strength;
      context.fillStyle = place.planned ? ink : "#fff";
      context.fillText(fitted(context, name, shown - 8), left + 4, place.top + rowHeight / 2 + 1);
    }
    index = search(bars, view.start + (left + shown - gutter) * scale, index + 1);
  }
  context.globalAlpha = 1;
}

/**
 * Outlines the selected bar, and with dashes the one that it waited for.
 * @param {CanvasRenderingContext2D} context
 */
function drawSelection(context) {
  if (!selected) return;
  /**
   * @param {Bar} bar
   * @param {Place} place
   */
  const outline = (bar, place) => {
    const left = Math.max(gutter, xOf(bar.start));
    const right = Math.min(chart.clientWidth + MARK, xOf(bar.end));
    if (right >= left) context.strokeRect(left, place.top + 1, Math.max(MARK, right - left), rowHeight - 2);
  };
  const { bar, row } = selected;
  context.strokeStyle = colour("ink");
  context.lineWidth = 2;
  for (const place of [row.place, bar.place]) outline(bar, place);
  context.setLineDash([3, 3]);
  if (bar.holdup !== undefined) outline(bars[bar.holdup], bars[bar.holdup].place);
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
 * The bar under the pointer, or within a few pixels of it. A finger gets more.
 * @param {MouseEvent} pointer
 */
function hit(pointer) {
  const box = chart.getBoundingClientRect();
  const [x, y] = [pointer.clientX - box.left, pointer.clientY - box.top];
  const row = rows.find(({ place }) => y >= place.top && y < place.top + rowHeight);
  if (!row || x < gutter) return undefined;
  const reach = pointer instanceof PointerEvent && pointer.pointerType === "touch" ? 12 : 3;
  const bar = nearest(row, timeAt(x));
  return bar && distance(bar, timeAt(x)) <= reach * grain() ? { row, bar } : undefined;
}

/** @param {Bar} bar */
function describe({ start, end, step, place }) {
  const [name, , detail, planned] = step;
  const took = `${place.planned ? "planned" : "took"} ${format(end - start)}`;
  const lines = [
    name,
    planned === null ? took : `${took}, planned ${format(planned)}`,
    `starts at ${format(start - data.focus[0], view.span / 1000)} on ${place.group}, ${place.title}`,
    detail,
  ];
  return lines.filter(Boolean).join("\n");
}

/** @param {{row: Row, bar: Bar} | undefined} choice */
function select(choice) {
  selected = choice;
  element("selected", HTMLDivElement).hidden = !choice;
  if (choice) {
    const { bar } = choice;
    element("facts", HTMLParagraphElement).textContent = describe(bar);
    element("wait", HTMLParagraphElement).hidden = bar.holdup === undefined;
    if (bar.holdup !== undefined) {
      const { step, end } = bars[bar.holdup];
      const pause = bar.start > end ? `, and then ${format(bar.start - end)} more` : "";
      element("holdup", HTMLButtonElement).textContent = step[0];
      element("cause", HTMLSpanElement).textContent = `, ${bar.cause}${pause}`;
    }
  }
  countMatches();
  draw();
}

/**
 * Selects a bar, and brings it into view at a width that can be seen.
 * @param {Bar | undefined} bar
 * @param {Row} [row]
 */
function goTo(bar, row = lanes.find(({ place }) => place === bar?.place)) {
  if (!bar || !row) return;
  const length = bar.end - bar.start;
  const span = length < MARK * grain() ? 20 * length : view.span;
  const isInView = bar.end > view.start && bar.start < view.start + view.span;
  if (span !== view.span || !isInView) show((bar.start + bar.end - span) / 2, span);
  select({ row, bar });
}

/**
 * Goes along the selected bar's lane, or pans if there is none.
 * @param {1 | -1} direction
 */
function goAlong(direction) {
  if (!selected) return show(view.start + (direction * view.span) / 5, view.span);
  const { row, bar } = selected;
  goTo(row.bars[row.bars.indexOf(bar) + direction], row);
}

/** @param {1 | -1} direction */
function goAcross(direction) {
  const row = selected && rows[rows.indexOf(selected.row) + direction];
  if (selected && row) goTo(nearest(row, (selected.bar.start + selected.bar.end) / 2), row);
}

/**
 * The first goes to the first match in view or after it.
 * @param {1 | -1} direction
 */
function goToMatch(direction) {
  const current = selected ? matches.indexOf(selected.bar) : -1;
  const first = matches.find((bar) => bar.end >= view.start) ?? matches[0];
  goTo(current < 0 ? first : matches.at((current + direction) % matches.length));
}

function findMatches() {
  const wanted = find.value.toLowerCase();
  const steps = new Set(data.steps.filter(([name]) => wanted && name.toLowerCase().includes(wanted)));
  for (const row of rows) row.found = row.bars.filter((bar) => steps.has(bar.step));
  matches = lanes.flatMap((row) => (row.place.planned ? [] : row.found)).sort((a, b) => a.start - b.start);
  for (const id of ["previous", "next"]) element(id, HTMLButtonElement).disabled = matches.length === 0;
  countMatches();
  draw();
}

function countMatches() {
  const current = selected ? matches.indexOf(selected.bar) + 1 : 0;
  const all = `${matches.length.toLocaleString("en")} found`;
  const count = current ? `${current.toLocaleString("en")} of ${all}` : all;
  element("count", HTMLOutputElement).value = find.value && count;
}

/** @param {MouseEvent} pointer */
function hover(pointer) {
  const found = hit(pointer);
  tip.hidden = !found;
  if (!found) return;
  tip.textContent = describe(found.bar);
  tip.style.left = `${Math.max(0, Math.min(pointer.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(pointer.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

/** @param {WheelEvent} wheel */
function scroll(wheel) {
  const x = wheel.clientX - chart.getBoundingClientRect().left;
  // Over the lanes' names, the wheel scrolls the page.
  if (x < gutter) return;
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
  ArrowLeft: () => goAlong(-1),
  ArrowRight: () => goAlong(1),
  ArrowUp: () => goAcross(-1),
  ArrowDown: () => goAcross(1),
  Enter: () => goTo(nearest(path, view.start), path),
  Escape: () => select(undefined),
};
const buttons = {
  fit: () => fit(...data.focus),
  all: () => fit(earliest, latest),
  in: () => zoom(0.5),
  out: () => zoom(2),
  previous: () => goToMatch(-1),
  next: () => goToMatch(1),
  holdup: () => goTo(bars[selected?.bar.holdup ?? -1]),
};
for (const [id, action] of Object.entries(buttons)) element(id, HTMLButtonElement).onclick = action;

find.addEventListener("input", findMatches);
find.addEventListener("keydown", (key) => {
  if (key.key === "Enter") goToMatch(key.shiftKey ? -1 : 1);
});
chart.addEventListener("wheel", scroll, { passive: false });
chart.addEventListener("keydown", (key) => {
  const action = key.ctrlKey || key.metaKey || key.altKey ? undefined : keys[key.key];
  // The arrows still scroll the page until a step is selected.
  if (action && selected) key.preventDefault();
  action?.();
});
/** How many pixels the pointer has dragged the chart since it was pressed. A few still make a click. */
let dragged = 0;
chart.addEventListener("pointerdown", (pointer) => {
  dragged = 0;
  chart.setPointerCapture(pointer.pointerId);
});
chart.addEventListener("pointermove", (pointer) => {
  if (pointer.buttons) {
    dragged += Math.abs(pointer.movementX);
    show(view.start - pointer.movementX * grain(), view.span);
  }
  hover(pointer);
});
chart.addEventListener("click", (pointer) => {
  if (dragged < 5) select(hit(pointer));
});
chart.addEventListener("pointerleave", () => {
  tip.hidden = true;
});
chart.addEventListener("dblclick", (pointer) => {
  const found = hit(pointer);
  if (found) fit(found.bar.start, found.bar.end);
});
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
buttons.fit();
