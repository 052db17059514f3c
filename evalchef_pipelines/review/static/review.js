// Single keys, drafts, and answers that are saved without a page load. Without this file every form still works.
"use strict";

const main = document.querySelector("main");
const trouble = document.getElementById("trouble");
// The next row waits this long, so that the second half of a double click or press still meets the row that was read.
const PAUSE_MS = { click: 500, key: 250 };
const DRAFT_MS = 400;
const HEARTBEAT_MS = 60_000;
const UNSENT = `evalchef-draft ${location.pathname}`;

let draftTimer = null;
let sending = Promise.resolve();
let lastUse = { kind: "key", at: 0 };
let side = "";

const answerForm = () => main.querySelector("form[data-draft]");
const fieldsOf = (form, submitter) => new URLSearchParams(new FormData(form, submitter));

// Keys

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("textarea, input:not([type=radio])")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  // A key that is held down must not label rows that nobody read.
  if (event.repeat || main.ariaBusy === "true") {
    if (event.key === "Enter") event.preventDefault();
    return;
  }
  if (event.key === "Enter" && event.target.matches("a, button, summary")) return;
  const control = controlFor(keyOf(event));
  if (!control) return;
  event.preventDefault();
  if (control.matches("textarea")) return control.focus();
  control.click();
  if (control.matches("[type=radio]")) {
    turnTo(control.closest("[data-side]").dataset.side ? "" : "_b");
    main.querySelector("h1").focus({ preventScroll: true });
  }
});

// On a keyboard with no Latin letters, go by the key's place.
function keyOf(event) {
  if (event.key === "Enter") return event.key;
  return /^[a-z0-9]$/i.test(event.key) ? event.key.toUpperCase() : /^(?:Key|Digit)(.)$/.exec(event.code)?.[1];
}

// Of a pair, the keys go to one answer at a time.
function controlFor(key) {
  const controls = [...main.querySelectorAll(`[aria-keyshortcuts="${key}"], [data-key="${key}"]`)];
  return controls.find((control) => control.closest("[data-side]")?.dataset.side === side) ?? controls[0];
}

function turnTo(next) {
  side = next;
  const isPair = Boolean(main.querySelector(".verdict"));
  for (const part of main.querySelectorAll(".verdict, .answer")) {
    part.classList.toggle("current", isPair && part.dataset.side === side);
  }
}

for (const [name, kind] of [["pointerdown", "click"], ["keydown", "key"], ["scroll", null]]) {
  document.addEventListener(name, () => (lastUse = { kind: kind ?? lastUse.kind, at: Date.now() }), { capture: true });
}

// The system counts a double click by the user's own setting, which may be slower than our pause.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

// Drafts

document.addEventListener("input", (event) => {
  const form = event.target.form;
  if (!form?.dataset.draft) return;
  if (event.target.matches(".mark .bad input")) {
    const marked = event.target.closest("[data-side]").dataset.side;
    const verdict = main.querySelector(`.verdict[data-side="${marked}"] [value=fail]`);
    if (verdict) verdict.checked = true;
  }
  showMeanings();
  // A reload can come before the server has the draft, so the tab keeps it until the row is answered.
  sessionStorage.setItem(UNSENT, fieldsOf(form));
  clearTimeout(draftTimer);
  draftTimer = setTimeout(sendDraft, DRAFT_MS);
});

// In order, so that an older draft never arrives after a newer one, or after the answer.
function sendDraft() {
  clearTimeout(draftTimer);
  draftTimer = null;
  const form = answerForm();
  if (!form) return;
  const body = fieldsOf(form);
  sending = sending.then(() => fetch(form.dataset.draft, { method: "POST", body }).catch(() => null));
}

function restoreDraft() {
  const form = answerForm();
  const unsent = new URLSearchParams(sessionStorage.getItem(UNSENT) ?? "");
  if (!form || unsent.get("key") !== form.elements.key.value) return;
  for (const control of form.elements) {
    if (control.matches("textarea")) control.value = unsent.get(control.name) ?? "";
    if (control.matches("[type=radio]")) control.checked = control.value !== "" && unsent.get(control.name) === control.value;
  }
  sendDraft();
}

function showMeanings() {
  for (const meaning of main.querySelectorAll(".meaning")) {
    meaning.hidden = meaning.closest(".mark").querySelector(":checked")?.value !== meaning.dataset.grade;
  }
}

// A long conversation can take more than the five minutes for which a row is held.
setInterval(() => {
  if (Date.now() - lastUse.at < HEARTBEAT_MS && main.ariaBusy !== "true") sendDraft();
}, HEARTBEAT_MS);

document.addEventListener("visibilitychange", () => {
  const form = answerForm();
  if (document.hidden && form && draftTimer) navigator.sendBeacon(form.dataset.draft, fieldsOf(form));
});

// Answers

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.hasAttribute("data-in-place")) return;
  event.preventDefault();
  if (main.ariaBusy === "true") return;
  main.ariaBusy = "true";
  event.submitter?.classList.add("chosen");
  const pause = new Promise((resolve) => setTimeout(resolve, PAUSE_MS[lastUse.kind]));
  const body = fieldsOf(form, event.submitter);
  if (draftTimer && form !== answerForm()) sendDraft();
  clearTimeout(draftTimer);
  draftTimer = null;
  try {
    await sending;
    const response = await fetch(form.action, { method: "POST", body });
    const text = await response.text();
    const page = new DOMParser().parseFromString(text, "text/html");
    const problem = page.getElementById("problem")?.textContent;
    if (response.ok) {
      await pause;
      show(page);
    } else if (problem || response.status < 500) {
      complain(response.redirected ? "saved" : "refused", problem ?? page.body.textContent);
    } else {
      complain("offline"); // a proxy's own page
    }
  } catch {
    complain("offline");
  } finally {
    event.submitter?.classList.remove("chosen");
    main.ariaBusy = "false";
  }
});

function show(page) {
  const read = main.querySelector(".rubric")?.scrollTop;
  const opened = [...main.querySelectorAll("[data-remember][open]")].map((fold) => fold.dataset.remember);
  sessionStorage.removeItem(UNSENT);
  main.replaceChildren(...page.querySelector("main").childNodes);
  main.querySelector(".rubric")?.scrollTo(0, read);
  for (const fold of main.querySelectorAll("[data-remember]")) fold.open ||= opened.includes(fold.dataset.remember);
  trouble.hidden = true;
  main.querySelector("h1")?.focus({ preventScroll: true });
  window.scrollTo(0, 0);
  prepare();
}

function prepare() {
  turnTo("");
  showMeanings();
  // On a small screen the request can fill the view, and nobody should give a verdict on an answer that is out of it.
  const answer = main.querySelector(".answer");
  const room = main.querySelector(".choices")?.getBoundingClientRect().top;
  if (answer && answer.getBoundingClientRect().top > room - 80) {
    window.scrollBy(0, answer.getBoundingClientRect().top - room * 0.6);
  }
}

function complain(when, cause = "") {
  for (const sentence of trouble.querySelectorAll("[data-when]")) sentence.hidden = sentence.dataset.when !== when;
  trouble.querySelector("[data-cause]").textContent = cause;
  trouble.hidden = false;
}

restoreDraft();
prepare();
