// Keeps the page up to date, and sends its buttons' orders without leaving it.
import { cool, isHolding, isInUse, update } from "./steady.js";

const EVERY_MS = 3000;
const SLOWEST_MS = 10000;
const PATIENCE_MS = 15000;
const SAID_MS = 7000;
const [main, away, said, live] = ["main", "away", "said", "live"].map((id) => document.getElementById(id));
const isStill = "still" in document.body.dataset;
const isLive = () => !isStill && live.getAttribute("aria-pressed") === "true";
let timer, saidTimer, newest = 0, isLoading = false, updatedAt = new Date();

function showAway(reason) {
  const text = reason && `${reason} This is how things stood at ${updatedAt.toLocaleTimeString()}.`;
  if (away.textContent !== text) away.textContent = text;
  document.body.classList.toggle("stale", Boolean(reason));
  if (reason) document.title = "Not up to date · runner";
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
  isLoading = true;
  const { page, reason } = await load();
  if (turn !== newest) return;
  isLoading = false;
  if (page) {
    update(main, page.getElementById("main"));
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

async function send(form, button) {
  cool(button, PATIENCE_MS);
  try {
    const response = await fetch(form.action, {
      method: "POST",
      body: new URLSearchParams(new FormData(form)),
      headers: { Accept: "application/json" },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    say((await response.json()).message, response.ok);
  } catch {
    say("The server did not answer, so the order may not have been carried out.", false);
  }
  await refresh(EVERY_MS / 4); // a daemon takes a moment to act
  cool(button);
}

document.addEventListener("submit", (event) => {
  if (!event.target.matches(".order")) return;
  event.preventDefault();
  send(event.target, event.submitter);
});
// Rows that were held catch up as soon as they are let go.
for (const name of ["pointerover", "focusin", "change"]) {
  document.addEventListener(name, () => isHolding() && !isInUse() && !isLoading && poll());
}
document.addEventListener("visibilitychange", poll);
live.addEventListener("click", () => {
  sessionStorage.setItem("runner-live", String(!isLive()));
  showLive();
  poll();
});
// The choice lasts as long as the tab. A page that comes back from the browser's cache reads it again.
const showLive = () => live.setAttribute("aria-pressed", sessionStorage.getItem("runner-live") ?? "true");
addEventListener("pageshow", showLive);
showLive();
live.hidden = isStill;

// The server writes times in the zone that this cookie names.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `runner-zone=${zone}; path=/; max-age=31536000; samesite=lax`;
timer = setTimeout(poll, document.body.dataset.zone === zone ? EVERY_MS : 0);
