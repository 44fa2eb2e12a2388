// Keeps an open page current, and sends answers without leaving it. Every page and form works
// without this.

const POLL_MILLIS = 1500;
const UNITS = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];
// Of the cards that no longer wait, so many are kept up to date.
const MAX_FOLLOWED = 200;
const TYPED = "form.answer input:not([type=hidden])";

const base = document.body.dataset.base;
const title = document.title;
const cards = document.getElementById("cards");
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const hasText = (within) => all(TYPED, within).some((input) => input.value);

class SignedOut extends Error {}

async function get(path, query = {}) {
  const address = `${base}${path}?${new URLSearchParams(query)}&${cards?.dataset.query ?? ""}`;
  const response = await fetch(address, { signal: AbortSignal.timeout(20_000) });
  if (!response.ok) throw response.status === 401 ? new SignedOut() : new Error(response.status);
  return response;
}

// What was typed outlasts a reload, a filter and a new sign-in, for as long as the tab is open.

const draftKey = (input) => `wal-gateway-draft ${input.form.getAttribute("action")} ${input.name}`;

function restoreDrafts(within) {
  for (const input of all(TYPED, within)) input.value ||= sessionStorage.getItem(draftKey(input)) ?? "";
}

addEventListener("input", ({ target }) => {
  if (target.matches(TYPED)) sessionStorage.setItem(draftKey(target), target.value);
});

// Answers

function tell(form, tone, heading, ...more) {
  const fate = form.querySelector(".fate");
  fate.className = `fate ${tone}`;
  fate.replaceChildren(make("b", { textContent: heading }), " ", ...more, " ");
}

function setOutdated(form, isOutdated) {
  // The change may be this very answer, and only sending it again tells its sender so.
  const isClosed = isOutdated && form.dataset.fate !== "unconfirmed";
  for (const button of all(".buttons button", form)) {
    button.dataset.wasDisabled ??= button.disabled;
    button.disabled = isClosed || button.dataset.wasDisabled === "true";
  }
  form.querySelector(".advice").hidden = isOutdated;
  if (!isOutdated) form.querySelector(".change").replaceChildren();
}

async function showChange(form) {
  const turn = (form.turn = {});
  setOutdated(form, true);
  const html = await (await get(`/actions/${form.dataset.id}/change`)).text();
  if (form.turn === turn && form.querySelector(".advice").hidden) form.querySelector(".change").innerHTML = html;
}

async function deliver(form, body) {
  try {
    const options = { method: "POST", body, signal: AbortSignal.timeout(90_000) };
    const response = await fetch(form.getAttribute("action"), options);
    if (response.status === 401) return { fate: "signed out" };
    if (response.headers.get("content-type") === "application/json") return await response.json();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const cause = page.getElementById("problem")?.textContent ?? `The reply was ${response.status}.`;
    return { fate: response.status < 500 ? "refused" : "unconfirmed", cause };
  } catch {
    return { fate: "unconfirmed", cause: "The console did not reply." };
  }
}

async function send(form, submitter) {
  const body = new URLSearchParams(new FormData(form, submitter));
  body.set("reply", "json");
  form.ariaBusy = "true";
  tell(form, "plain", "Sending…");
  const { fate, cause, is_outdated } = await deliver(form, body);
  form.ariaBusy = null;
  form.dataset.fate = fate;
  setOutdated(form, form.querySelector(".advice").hidden);
  if (fate === "recorded") {
    tell(form, "good", "Your answer was recorded.");
    for (const input of all(TYPED, form)) {
      sessionStorage.removeItem(draftKey(input));
      input.value = "";
    }
    if (!cards) return location.assign(`${form.getAttribute("action")}?answered=1`);
  } else if (fate === "signed out") {
    const link = make("a", { href: `${base}/`, target: "_blank", textContent: "Sign in in a new tab" });
    tell(form, "bad", "Your answer was not recorded.", "Your session has ended. ", link, ", and send it again.");
  } else if (fate === "refused") {
    tell(form, "bad", "Your answer was not recorded.", cause);
  } else {
    // A commit may have landed though its reply did not.
    tell(form, "bad", "Your answer was not confirmed.", cause, " Send it again. It cannot be recorded twice.");
  }
  // If this fails, the next poll makes up for it.
  if (fate === "recorded" || is_outdated) await showChange(form).catch(() => {});
}

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches(".who")) sessionStorage.clear();
  if (!form.matches("form.answer")) return;
  event.preventDefault();
  if (!form.ariaBusy) send(form, event.submitter);
});

// The inbox. A card that no longer waits keeps its place, and new ones go to the end. Otherwise
// another call's Approve button could slide under the pointer.

async function updateCard(card, listed, watched) {
  const form = card.querySelector("form.answer");
  const badge = card.querySelector(".status .badge");
  const wasGone = card.classList.contains("gone");
  const now = listed ?? watched;
  card.classList.toggle("gone", !listed);
  card.id = listed ? `action-${card.dataset.id}` : "";
  if (now) badge.outerHTML = now.badge;
  else if (!wasGone) Object.assign(badge, { className: "badge plain", textContent: "No longer waits" });
  if (!form) return;
  if (listed) {
    if (wasGone) setOutdated(form, false);
    delete card.dataset.told;
  } else if (watched && card.dataset.told !== watched.standing) {
    await showChange(form);
    card.dataset.told = watched.standing;
  }
}

async function updateCards(pulse) {
  const missing = new Map(pulse.cards.map((each) => [each.version, each]));
  for (const card of all(".case", cards)) {
    await updateCard(card, missing.get(card.dataset.version), pulse.watched[card.dataset.id]);
    missing.delete(card.dataset.version);
  }
  if (document.hidden) for (const card of all(".gone", cards)) if (!hasText(card)) card.remove();
  for (const { id } of missing.values()) {
    cards.insertAdjacentHTML("beforeend", await (await get(`/cards/${id}`)).text());
    if (cards.lastElementChild) restoreDrafts(cards.lastElementChild);
    byId("news").textContent = `Action ${id} is waiting.`;
  }
  const waiting = all(".case:not(.gone)", cards).length;
  byId("shown").textContent = waiting;
  byId("nothing").hidden = waiting > 0;
  for (const each of all("[data-total]")) each.textContent = pulse.totals[each.dataset.total].toLocaleString("en-US");
  Object.assign(byId("next"), { hidden: !pulse.next, href: pulse.next ?? "" });
}

async function updateStanding(element, { standing, badge }) {
  if (element.dataset.standing === standing) return;
  element.innerHTML = badge;
  const form = element.dataset.reload && document.querySelector("form.answer");
  // A reload would take away what was typed, or the word that it did not count.
  if (form && (hasText(form) || form.ariaBusy)) await showChange(form);
  else if (element.dataset.reload) location.replace(element.dataset.reload);
  element.dataset.standing = standing;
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
    const drawn = all(".case").map((card) => card.dataset.id).slice(-MAX_FOLLOWED);
    const followed = all(".case .answer").map((form) => form.closest(".case").dataset.id).slice(-MAX_FOLLOWED);
    const watch = [...watched.map((each) => each.dataset.watch), ...followed].join(" ");
    const counters = all("[data-approvals]").slice(-MAX_FOLLOWED);
    const counted = counters.map((each) => each.dataset.approvals).join(" ");
    const pulse = await (await get("/pulse", { watch, counted, drawn: drawn.join(" ") })).json();
    for (const [index, each] of counters.entries()) each.textContent = pulse.approvals[index];
    Object.assign(byId("count"), { textContent: pulse.count, hidden: !pulse.count });
    document.title = pulse.count ? `(${pulse.count}) ${title}` : title;
    for (const each of watched) await updateStanding(each, pulse.watched[each.dataset.watch]);
    if (cards) await updateCards(pulse);
    offline.hidden = true;
  } catch (error) {
    offline.hidden = false;
    offline.textContent =
      error instanceof SignedOut
        ? "Your session has ended. Reload the page to sign in again. What you typed is kept."
        : "The console does not answer, so this page may be out of date. Still trying.";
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

const tickAll = byId("tick-all");
if (tickAll) {
  tickAll.hidden = false;
  tickAll.addEventListener("change", ({ target }) => {
    for (const box of all(".ticks input")) box.checked = target.checked;
  });
}

restoreDrafts(document);
if (base !== undefined) poll();
