// Shows times in the viewer's zone. Pages, addresses and downloads hold UTC, so a link means the
// same to everyone.

const SETTING = "wal-gateway-times";
const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const all = (selector) => document.querySelectorAll(selector);
let inUtc = localStorage.getItem(SETTING) === "UTC";

// As ISO 8601 without a zone.
function clock(moment, utc = inUtc) {
  const offset = utc ? 0 : moment.getTimezoneOffset() * 60_000;
  return new Date(moment - offset).toISOString().slice(0, -1);
}

function format(moment, pattern, utc) {
  const [Y, m, d, H, M, S, f] = clock(moment, utc).split(/\D/);
  const b = new Date(2000, m - 1).toLocaleString("en-US", { month: "short" });
  return pattern.replace(/%(\w)/g, (_, code) => ({ Y, m, d, H, M, S, f, b })[code]);
}

function show() {
  const zone = inUtc ? "UTC" : ownZone;
  for (const time of all(`time[data-format]:not([data-shown="${zone}"])`)) {
    time.dataset.shown = zone;
    time.textContent = format(new Date(time.dateTime), time.dataset.format, inUtc);
  }
  for (const name of all(".zone")) if (name.textContent !== zone) name.textContent = zone;
}

const momentIn = (field) => new Date(field.value + (inUtc ? "Z" : ""));

function fill(field, moment) {
  field.value = clock(moment).replace(/\.000$/, "");
  // An hour that occurs twice in the viewer's zone could not be told from the field alone.
  field.filled = { value: field.value, moment };
}

const chosen = (field) => (field.filled?.value === field.value ? field.filled.moment : momentIn(field));

for (const field of all("input[type=datetime-local]")) {
  if (field.defaultValue) fill(field, new Date(`${field.defaultValue}Z`));
  field.form.addEventListener("formdata", ({ formData }) => {
    if (field.value) formData.set(field.name, chosen(field).toISOString().replace(".000Z", "Z"));
  });
}

const toggle = document.getElementById("other-zone");
if (toggle && ownZone !== "UTC") {
  const label = () => (toggle.textContent = `Show them in ${inUtc ? ownZone : "UTC"}`);
  toggle.hidden = false;
  label();
  toggle.addEventListener("click", () => {
    const fields = [...all("input[type=datetime-local]")].filter((field) => field.value);
    const moments = fields.map(chosen);
    inUtc = !inUtc;
    localStorage.setItem(SETTING, inUtc ? "UTC" : "");
    fields.forEach((field, place) => fill(field, moments[place]));
    label();
    show();
  });
}

show();
new MutationObserver(show).observe(document.body, { childList: true, subtree: true });
