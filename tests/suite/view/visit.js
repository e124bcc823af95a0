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

const seen = {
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
