// Asks for the page again, and swaps in what has changed. Whenever it shows an older state, a banner says so.
const banner = document.getElementById("stale");
let shown = document.querySelector("main").innerHTML;
let shownAt = new Date();

/** @returns {Promise<boolean>} whether the page is now current. It throws if labform does not answer. */
async function refresh() {
  const reply = await fetch(location.pathname, { cache: "no-store", signal: AbortSignal.timeout(8000) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok || !page.getElementById("stale")) throw new Error("not our page");
  const main = page.querySelector("main");
  document.title = page.title;
  if (main.innerHTML !== shown) {
    // Somebody who is copying a fix keeps the selection.
    if (!getSelection().isCollapsed) return false;
    shown = main.innerHTML;
    document.querySelector("main").replaceWith(main);
  }
  shownAt = new Date();
  return true;
}

/** @returns {string} when the state that is shown was read, in the reader's time zone. */
function shownTime() {
  const minutes = Math.floor((Date.now() - shownAt.getTime()) / 60000);
  if (minutes >= 120) return shownAt.toLocaleString();
  return shownAt.toLocaleTimeString() + (minutes > 0 ? `, ${minutes} min ago` : "");
}

/** @returns {Promise<void>} after the pause between two requests, or once the tab is looked at again. */
function pause() {
  return new Promise((resolve) => {
    setTimeout(resolve, document.hidden ? 15000 : 1500);
    document.onvisibilitychange = () => resolve();
  });
}

(async () => {
  for (;;) {
    await pause();
    const state = await refresh().then((isCurrent) => (isCurrent ? "current" : "selected"), () => "silent");
    const cause = state === "silent" ? "labform does not answer." : "Updates wait while text is selected.";
    const text = state === "current" ? "" : `${cause} This is the lab as of ${shownTime()}.`;
    // A screen reader announces every write.
    if (banner.textContent !== text) banner.textContent = text;
    banner.className = state;
    banner.hidden = state === "current";
    if (state === "silent") document.title = document.title.replace(/ · .*/, " · no answer");
  }
})();
