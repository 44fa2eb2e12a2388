// Keeps an open page current. Every page and form works without it.

const POLL_MILLIS = 1500;
const UNITS = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];

const base = document.body.dataset.base;
const title = document.title;
const cards = document.getElementById("cards");
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

class SignedOut extends Error {}

async function get(path, query) {
  const address = `${base}${path}?${new URLSearchParams(query)}`;
  const response = await fetch(address, { signal: AbortSignal.timeout(20_000) });
  if (!response.ok) throw response.status === 401 ? new SignedOut() : new Error(response.status);
  return response;
}

// A card that no longer waits keeps its place, and new ones go to the end. Otherwise another
// call's Approve button could slide under the pointer.
async function updateCards(pulse) {
  const missing = new Map(pulse.cards.map((each) => [each.version, each]));
  for (const card of all(".case:not(.gone)", cards)) {
    const badge = card.querySelector(".status .badge");
    const current = missing.get(card.dataset.version);
    if (missing.delete(card.dataset.version)) {
      badge.outerHTML = current.badge;
      continue;
    }
    card.classList.add("gone");
    card.removeAttribute("id");
    for (const control of all("input, button", card)) control.disabled = true;
    Object.assign(badge, { className: "badge plain", textContent: "No longer waits" });
  }
  if (document.hidden) for (const card of all(".gone", cards)) card.remove();
  for (const { id } of missing.values()) {
    const html = await (await get(`/cards/${id}`, { after: cards.dataset.after })).text();
    cards.insertAdjacentHTML("beforeend", html);
    byId("news").textContent = `Action ${id} is waiting.`;
  }
  byId("nothing").hidden = cards.children.length > 0;
  Object.assign(byId("next"), { hidden: !pulse.next, href: pulse.next ?? "" });
}

function updateStanding(element, { standing, badge }) {
  if (element.dataset.standing === standing) return;
  element.dataset.standing = standing;
  element.innerHTML = badge;
  const isTyping = all(".answer input:not([type=hidden])").some((input) => input.value);
  if (element.dataset.reload && !isTyping) location.replace(element.dataset.reload);
}

function updateTimes() {
  for (const time of all("time.from-now")) {
    const millis = Date.parse(time.dateTime) - Date.now();
    const [size, unit] = UNITS.find(([each]) => Math.abs(millis) >= 2 * each) ?? UNITS.at(-1);
    const span = `${Math.round(Math.abs(millis) / size)} ${unit}`;
    time.textContent = millis > 0 ? `in ${span}` : `${span} ago`;
  }
}

async function poll() {
  const watched = all("[data-watch]");
  const offline = byId("offline");
  try {
    const watch = watched.map((each) => each.dataset.watch).join(" ");
    const pulse = await (await get("/pulse", { watch, after: cards?.dataset.after ?? "" })).json();
    Object.assign(byId("count"), { textContent: pulse.count, hidden: !pulse.count });
    document.title = pulse.count ? `(${pulse.count}) ${title}` : title;
    for (const each of watched) updateStanding(each, pulse.watched[each.dataset.watch]);
    if (cards) await updateCards(pulse);
    offline.hidden = true;
  } catch (error) {
    offline.hidden = false;
    if (error instanceof SignedOut) {
      offline.textContent = "Your session has ended. Reload the page to sign in again.";
      return;
    }
    offline.textContent = "The console does not answer, so this page may be out of date. Still trying.";
  }
  updateTimes();
  setTimeout(poll, POLL_MILLIS);
}

addEventListener("keydown", (event) => {
  if (event.key === "/" && byId("find") && !event.target.matches("input, select")) {
    event.preventDefault();
    byId("find").focus();
  }
});

if (base !== undefined) poll();
