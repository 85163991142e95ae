// Asks for the page again, and swaps in what has changed.
let shown = document.querySelector("main").innerHTML;

async function refresh() {
  const reply = await fetch(location.pathname, { cache: "no-store", signal: AbortSignal.timeout(8000) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok || !page.getElementById("stale")) throw new Error("not our page");
  const main = page.querySelector("main");
  // Somebody who is copying a fix keeps the selection.
  if (main.innerHTML !== shown && getSelection().isCollapsed) {
    shown = main.innerHTML;
    document.title = page.title;
    document.querySelector("main").replaceWith(main);
  }
}

(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, document.hidden ? 15000 : 1500));
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
})();
