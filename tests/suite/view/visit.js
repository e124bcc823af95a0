// Appended to a report, uses it as a person would, and leaves what it saw in #seen as JSON.

const chart = /** @type {HTMLCanvasElement} */ (document.getElementById("chart"));
const tip = /** @type {HTMLElement} */ (document.getElementById("tip"));
const range = () => document.getElementById("range")?.textContent;
const box = chart.getBoundingClientRect();
/** A point in the lane of the critical path, which is the first. */
const at = (/** @type {number} */ x) => ({ clientX: box.left + x, clientY: box.top + 12 });

let rectangles = 0;
const fillRect = CanvasRenderingContext2D.prototype.fillRect;
CanvasRenderingContext2D.prototype.fillRect = function (
  /** @type {[number, number, number, number]} */ ...area
) {
  rectangles++;
  fillRect.apply(this, area);
};
document.getElementById("fit")?.click();
const drawn = rectangles;

const tips = new Set();
for (let x = 0; x < box.width; x += 2) {
  chart.dispatchEvent(new PointerEvent("pointermove", at(x)));
  if (!tip.hidden) tips.add(tip.textContent);
}

const ranges = [range()];
chart.dispatchEvent(new WheelEvent("wheel", { ...at(box.width / 2), deltaY: -1000 }));
ranges.push(range());
chart.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
ranges.push(range());
document.getElementById("fit")?.click();
ranges.push(range());

const textOf = (/** @type {string} */ id) => document.getElementById(id)?.textContent;
const press = (/** @type {string} */ key, /** @type {HTMLElement} */ target = chart) =>
  target.dispatchEvent(new KeyboardEvent("keydown", { key }));

/** The critical path, as the keys go along it. */
const selections = new Set();
press("Enter");
for (let step = 0; step < 20; step++) {
  selections.add(textOf("selected"));
  press("ArrowRight");
}
document.getElementById("holdup")?.click();
const holdup = textOf("facts");
press("Escape");
document.getElementById("fit")?.click();

const clicks = new Set();
for (let x = 0; x < box.width; x += 60) {
  chart.dispatchEvent(new PointerEvent("click", at(x)));
  if (!document.getElementById("selected")?.hidden) clicks.add(textOf("facts"));
}
press("Escape");

const find = /** @type {HTMLInputElement} */ (document.getElementById("find"));
find.value = "NEEDLE";
find.dispatchEvent(new Event("input"));
const counted = textOf("count");
press("Enter", find);
press("Enter", find);
const search = { counted, count: textOf("count"), facts: textOf("facts"), range: range() };

document.body.style.width = "360px";
const names = [...document.querySelectorAll("td:first-child")];
const phone = {
  narrowestName: Math.min(360, ...names.map((name) => name.clientWidth)),
  overflows: [...document.querySelectorAll("body, table")].some((it) => it.scrollWidth > it.clientWidth),
};

const seen = {
  title: document.title,
  selections: [...selections],
  holdup,
  clicks: [...clicks],
  search,
  phone,
  text: document.querySelector("main")?.textContent,
  tips: [...tips],
  ranges,
  drawn,
  injected: document.querySelectorAll("#injected, b").length,
  requests: performance.getEntriesByType("resource").length,
};
const note = Object.assign(document.createElement("script"), { id: "seen", type: "application/json" });
note.text = JSON.stringify(seen).replaceAll("<", "\\u003c");
document.body.append(note);
