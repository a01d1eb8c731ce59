// Pages are drawn on the server. This fetches them again, and Idiomorph applies the differences.
"use strict";

const REFRESH_MS = 1500;
const NOTICE_MS = 6000;
const byId = (id) => document.getElementById(id);

let latestRequest = 0;
let isActing = false;

// Gives one of our pages, or else the trouble in words. Neither, if a later request has overtaken it.
async function fetchPage(address, options = { headers: { "X-Apexq-Refresh": "1" } }) {
  const mine = ++latestRequest;
  const reply = await fetch(address, options).catch(() => null);
  const text = await reply?.text().catch(() => "");
  const page = new DOMParser().parseFromString(text ?? "", "text/html");
  if (mine !== latestRequest) return {};
  if (page.getElementById("content")) return { page };
  if (!reply) return { trouble: "The server does not answer" };
  const reason = page.querySelector(".col-12 > p")?.textContent.trim(); // on Flower's page for a 403
  const isRefused = reply.status >= 400 && reply.status < 500;
  const verb = isRefused ? "refuses" : "answers";
  return { isRefused, trouble: `The server ${verb} with ${reply.status}${reason ? ` (${reason})` : ""}` };
}

// For what the page fetches of its own accord. The warning lasts as long as the trouble does.
async function refresh(id, address) {
  const { page, trouble } = await fetchPage(address);
  byId("stale").hidden = !trouble;
  byId("stale").textContent = trouble ? `${trouble}, so this page may be out of date.` : "";
  update(id, page);
  return Boolean(page);
}

function update(id, page) {
  const callbacks = {
    beforeNodeMorphed: (node) => !node.dataset?.hasOwnProperty("still"),
    beforeAttributeUpdated: (name) => name !== "open",
  };
  const fresh = page?.getElementById(id);
  if (fresh) Idiomorph.morph(byId(id), [...fresh.childNodes], { morphStyle: "innerHTML", callbacks });
}

// A list that has nothing to show links to where it goes on: an earlier page, or more of a search.
const onward = () => byId("content").querySelector("a[data-follow]")?.href;

async function keepFresh() {
  const address = onward() ?? location.href;
  const isFresh = !document.hidden && !isActing && (await refresh("content", address));
  if (isFresh && address !== location.href) history.replaceState(null, "", address);
  setTimeout(keepFresh, isFresh && onward() ? 0 : REFRESH_MS);
}

function dismissGoodNewsSoon() {
  const notice = byId("notice").querySelector(".alert-success");
  setTimeout(() => notice?.remove(), NOTICE_MS);
}

// It stays until it is closed, or the next action has an outcome.
function showBadNews(text) {
  const notice = byId("bad-news").content.firstElementChild.cloneNode(true);
  notice.prepend(text);
  byId("notice").replaceChildren(notice);
}

// A form either changes something, or only asks for one section of its page to be shown anew.
async function submitInPlace(form, button) {
  const fields = new URLSearchParams(new FormData(form, button));
  const section = form.dataset.showIn;
  const address = section ? `${location.pathname}?${fields}` : form.getAttribute("action");
  const { page, trouble, isRefused } = await fetchPage(address, section ? {} : { method: "POST", body: fields });
  if (trouble) {
    const outcome = isRefused ? "Nothing was changed." : "Your change may or may not have been made.";
    return showBadNews(`${trouble}. ${section ? "" : `${outcome} `}Reload the page before you try again.`);
  }
  if (!page) return;
  const problem = page.getElementById("problem");
  if (problem) return showBadNews(problem.textContent);
  byId("notice").replaceChildren(...page.getElementById("notice").children);
  if (section) history.replaceState(null, "", address); // or the next refresh would take it away
  update(section ?? "content", page);
  dismissGoodNewsSoon();
}

// What is hidden is also disabled, so that it neither blocks the form nor is sent.
function showWhatApplies(form) {
  for (const part of form.querySelectorAll("[data-when]")) {
    const conditions = part.dataset.when.split(" ").map((condition) => condition.split("="));
    part.hidden = part.disabled = !conditions.some(([name, value]) => form.elements[name].value === value);
  }
}

async function preview(form) {
  showWhatApplies(form);
  // A job's arguments do not belong in a URL, which gets logged.
  const timing = [...new FormData(form)].filter(([name]) => name !== "_xsrf" && !name.startsWith("field."));
  await refresh("preview", `${location.pathname}?${new URLSearchParams(timing)}`);
}

// By its second click or keystroke, a button may have become its opposite, or another row's.
for (const kind of ["click", "keydown"]) {
  document.addEventListener(kind, (event) => {
    const isRepeat = event.detail > 1 || (event.repeat && event.key === "Enter");
    if (isRepeat && event.target.closest(".apexq button.btn, .apexq a.btn")) event.preventDefault();
  });
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-in-place], [data-show-in]")) return event.submitter?.setAttribute("aria-busy", "true");
  event.preventDefault();
  if (isActing || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  isActing = true;
  await submitInPlace(form, event.submitter).finally(() => (isActing = false));
});

// After Back, a browser puts back what was typed, but only into inputs that are not yet disabled.
// A search must show what it applies instead. On a page that is new, it has what is being typed.
addEventListener("pageshow", (event) => setTimeout(() => {
  for (const button of document.querySelectorAll("[aria-busy]")) button.removeAttribute("aria-busy");
  if (event.persisted) for (const form of document.querySelectorAll("form[role=search]")) form.reset();
  if (byId("schedule")) preview(byId("schedule"));
}));

byId("schedule")?.addEventListener("input", () => preview(byId("schedule")));
if ("live" in byId("content").dataset) setTimeout(keepFresh, onward() ? 0 : REFRESH_MS);
dismissGoodNewsSoon();
