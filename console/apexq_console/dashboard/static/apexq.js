// Pages are drawn on the server. This keeps them fresh by fetching them again, in whole.
"use strict";

const REFRESH_MS = 1500;

async function fetchPage(address) {
  const response = await fetch(address, { headers: { "X-Apexq-Refresh": "1" } });
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function isInUse(region) {
  return region.matches(":active") || region.querySelector(":focus-visible") || !getSelection().isCollapsed;
}

async function keepFresh(id) {
  try {
    const fresh = document.hidden ? null : (await fetchPage(location.pathname + location.search)).getElementById(id);
    const region = document.getElementById(id);
    if (fresh && !isInUse(region)) {
      for (const details of region.querySelectorAll("details")) {
        fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
      }
      if (!region.isEqualNode(fresh)) region.replaceWith(fresh);
    }
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  }
  setTimeout(keepFresh, REFRESH_MS, id);
}

function showWhatApplies(form) {
  for (const part of form.querySelectorAll("[data-when]")) {
    const conditions = part.dataset.when.split(" ").map((condition) => condition.split("="));
    part.hidden = !conditions.some(([name, value]) => form.elements[name].value === value);
  }
}

function previewAsYouType(form) {
  let latest = 0;
  showWhatApplies(form);
  form.addEventListener("input", async () => {
    showWhatApplies(form);
    const mine = ++latest;
    // A job's arguments do not belong in a URL, which gets logged.
    const timing = [...new FormData(form)].filter(([name]) => name !== "_xsrf" && !name.startsWith("field."));
    const fresh = await fetchPage(`${location.pathname}?${new URLSearchParams(timing)}`).catch(() => null);
    document.getElementById("stale").hidden = Boolean(fresh);
    if (!fresh || mine !== latest) return;
    document.getElementById("preview").replaceChildren(...fresh.getElementById("preview").children);
    const [fields, freshFields] = [document, fresh].map((page) => page.getElementById("fields"));
    if (fields?.dataset.job !== freshFields?.dataset.job) fields.replaceWith(freshFields);
  });
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
for (const form of document.querySelectorAll("[data-submit-on-change]")) {
  form.addEventListener("change", () => form.submit());
}
for (const region of document.querySelectorAll("[data-live]")) setTimeout(keepFresh, REFRESH_MS, region.id);
for (const form of document.querySelectorAll("#schedule")) previewAsYouType(form);
