// Keeps what the reader is about to click where it is, and makes one gesture give one order.
import { patch } from "./patch.js";

const COOLING_MS = 1000;
const note = document.getElementById("held");

// The row under the pointer, the one with the keyboard's focus, and any that are ticked.
function rowsInUse() {
  const all = (selector) => [...document.querySelectorAll(`[data-rows] > ${selector}`)];
  return [...all("tr:hover"), ...all("tr:has(:focus-visible)"), ...all("tr:has(:checked)")];
}

export function update(main, fresh) {
  const rows = rowsInUse(), anchor = rows[0], { style } = document.body;
  const held = [...new Set(rows.map((row) => row.parentElement))];
  const before = anchor?.getBoundingClientRect();
  const labels = new Map([...main.querySelectorAll(".order button")].map((each) => [each, each.textContent]));
  for (const row of main.querySelectorAll("tr[style]")) row.style.height = "";
  if (anchor) {
    anchor.style.height = `${before.height}px`;
    style.minHeight = `${scrollY + 2 * innerHeight}px`;
  }
  patch(main, fresh, held);
  if (anchor) keepAt(anchor, before.top, main);
  else style.minHeight = main.style.marginTop = "";
  note.hidden = !held.some((list) => ids(list) !== ids(fresh.querySelector(`#${list.parentElement.id} > tbody`)));
  for (const [button, label] of labels) if (button.textContent !== label) cool(button);
}

const ids = (list) => [...(list?.children ?? [])].map((row) => row.id).join();

// What lies above the row may have grown or shrunk. Where scrolling cannot make up for that, a margin does.
function keepAt(row, top, main) {
  const wanted = scrollY + row.getBoundingClientRect().top - top;
  if (wanted < 0) main.style.marginTop = `${(parseFloat(main.style.marginTop) || 0) - wanted}px`;
  document.body.style.minHeight = `${Math.max(wanted, 0) + innerHeight}px`;
  scrollTo(scrollX, Math.max(wanted, 0));
}

export const isHolding = () => !note.hidden;
export const isInUse = () => rowsInUse().length > 0;

// A button that was just pressed, or has just changed its meaning, takes no order for a moment.
const coolers = new WeakMap();

export function cool(button, ms = COOLING_MS) {
  button.setAttribute("aria-disabled", "true");
  clearTimeout(coolers.get(button));
  coolers.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), ms));
}

// The second click of a double click may land on another page's button, and a key that is held repeats.
document.addEventListener("click", (event) => {
  const button = event.target.closest("form[method=post] button");
  if (button && (event.detail > 1 || button.hasAttribute("aria-disabled"))) event.preventDefault();
});
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.closest("form[method=post] button")) event.preventDefault();
});
