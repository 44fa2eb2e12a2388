// Keeps the banner of halts current on a page that is left open.

const POLL_MILLIS = 3000;
const banner = document.getElementById("halted");
let shown;

async function poll() {
  try {
    const response = await fetch(banner.dataset.source, { signal: AbortSignal.timeout(20_000) });
    if (response.status === 401) return;
    const html = await response.text();
    if (response.ok && html !== shown) banner.innerHTML = shown = html;
  } catch {
    // console.js says that the console does not answer.
  }
  setTimeout(poll, POLL_MILLIS);
}

if (banner) setTimeout(poll, POLL_MILLIS);
