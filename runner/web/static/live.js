// Keeps the page up to date, and sends its buttons' orders without leaving it.
import { patch } from "./patch.js";

const EVERY_MS = 3000;
const SLOWEST_MS = 10000;
const PATIENCE_MS = 15000;
const SAID_MS = 7000;
const [main, away, said, live] = ["main", "away", "said", "live"].map((id) => document.getElementById(id));
const isLive = () => live.getAttribute("aria-pressed") === "true";
let timer, saidTimer, newest = 0, updatedAt = new Date();

function showAway(reason) {
  const text = reason && `${reason} This is how things stood at ${updatedAt.toLocaleTimeString()}.`;
  if (away.textContent !== text) away.textContent = text;
  document.body.classList.toggle("stale", Boolean(reason));
}

async function load() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.ok && page.getElementById("main")) return { page };
    return { reason: page.getElementById("message")?.textContent ?? `The server answered ${response.status}.` };
  } catch {
    return { reason: "The server does not answer." };
  }
}

async function refresh(nextMs = EVERY_MS) {
  clearTimeout(timer);
  const turn = ++newest, began = performance.now();
  const { page, reason } = await load();
  if (turn !== newest) return;
  if (page) {
    patch(main, page.getElementById("main"));
    document.title = page.title;
    updatedAt = new Date();
  }
  showAway(reason ?? "");
  // A page that is costly to make is asked for less often.
  timer = setTimeout(poll, Math.max(nextMs, Math.min(10 * (performance.now() - began), SLOWEST_MS)));
}

function poll() {
  if (isLive() && !document.hidden) refresh();
}

function say(message, ok) {
  said.textContent = message;
  said.className = ok ? "" : "failed";
  clearTimeout(saidTimer);
  saidTimer = setTimeout(() => said.replaceChildren(), SAID_MS);
}

const sending = new WeakSet();

async function send(form) {
  if (sending.has(form)) return;
  sending.add(form);
  try {
    const response = await fetch(form.action, {
      method: "POST",
      headers: { Accept: "application/json" },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    say((await response.json()).message, response.ok);
  } catch {
    say("The server did not answer, so the order may not have been carried out.", false);
  }
  sending.delete(form);
  refresh(EVERY_MS / 4); // a daemon takes a moment to act
}

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  send(event.target);
});
document.addEventListener("visibilitychange", poll);
live.addEventListener("click", () => {
  live.setAttribute("aria-pressed", String(!isLive()));
  poll();
});
live.hidden = false;

// The server writes times in the zone that this cookie names.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `runner-zone=${zone}; path=/; max-age=31536000; samesite=lax`;
timer = setTimeout(poll, document.body.dataset.zone === zone ? EVERY_MS : 0);
