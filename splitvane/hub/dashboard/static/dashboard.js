// What the pages do: post forms to the admin API, open confirmations, copy, press buttons by key, and stay current.

const REFRESH_MILLISECONDS = 10_000;
// Nobody reads an answer this fast, so a second rating within it is a slip of the finger.
const DOUBLE_PRESS_MILLISECONDS = 350;
let lastPressedAt = -Infinity;

// A field's `data-type` says how its text becomes JSON.
const READERS = { number: Number, percent: (text) => Number(text) / 100, json: JSON.parse };

function bodyOf(form, submitter) {
  const fields = [...form.querySelectorAll("input[name], select[name], textarea[name]"), submitter].filter((field) => field?.name);
  return Object.fromEntries(fields.map((field) => [field.name, (READERS[field.dataset.type] ?? String)(field.value)]));
}

async function post(path, body) {
  const headers = { "Content-Type": "application/json", "X-Splitvane-Actor": "dashboard" };
  // The origin is spelled out, as fetch refuses an address that inherits a user name and password.
  const response = await fetch(location.origin + path, { method: "POST", headers, body: JSON.stringify(body) }).catch(
    () => Promise.reject(new Error("The hub did not answer. Check that it is running, then look again.")),
  );
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.error ?? `The hub answered ${response.status}.`);
  }
}

async function freshPage() {
  const response = await fetch(location.origin + location.pathname + location.search);
  if (!response.ok) throw new Error(`The hub answered ${response.status}.`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function show(page) {
  for (const details of document.querySelectorAll("details[id]")) {
    page.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  for (const part of ["nav", "main", "footer"]) document.querySelector(part).replaceWith(page.querySelector(part));
}

// Posting a label again replaces it, so showing the last item again is enough to mend a slip.
function offerWayBack(before, form, chosen) {
  const back = document.getElementById("back");
  if (!back) return;
  for (const button of form.querySelectorAll("button")) button.setAttribute("aria-pressed", button === chosen);
  tell(form, "busy", `You chose: ${chosen.lastChild.textContent.trim()}`);
  back.hidden = false;
  back.addEventListener("click", () => {
    // The label is stored, so what counts it stays as it is now.
    for (const part of document.querySelectorAll("#tally, #calibration")) before.querySelector(`#${part.id}`).replaceWith(part);
    document.querySelector("main").replaceWith(before);
    focusHeading();
  });
}

// The hub's messages have their code in backticks.
function tell(form, tone, message) {
  const pieces = message.split("`").map((text, place) => (place % 2 ? Object.assign(document.createElement("code"), { textContent: text }) : text));
  const output = form.querySelector("output");
  output.className = `${tone} toned`;
  output.replaceChildren(...pieces);
}

// The control that had the focus has gone with the old page. The heading says what is true now.
function focusHeading() {
  const heading = document.querySelector("h1");
  heading?.setAttribute("tabindex", "-1");
  heading?.focus({ preventScroll: true });
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (event.submitter?.hasAttribute("aria-keyshortcuts")) {
    const isSlip = performance.now() - lastPressedAt < DOUBLE_PRESS_MILLISECONDS;
    lastPressedAt = performance.now();
    if (isSlip) return;
  }
  const buttons = form.querySelectorAll("button");
  const focused = document.activeElement;
  for (const button of buttons) button.disabled = true;
  try {
    await post(form.dataset.post, bodyOf(form, event.submitter));
    if (form.dataset.done) {
      tell(form, "good", form.dataset.done);
    } else {
      const before = document.querySelector("main");
      show(await freshPage());
      scrollTo(0, 0);
      focusHeading();
      offerWayBack(before, form, event.submitter);
    }
  } catch (error) {
    tell(form, "bad", error.message);
  } finally {
    for (const button of buttons) button.disabled = false;
    if (form.isConnected) focused.focus();
  }
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const { opens, closes, copies } = button.dataset;
  if (opens) {
    const dialog = document.getElementById(opens);
    dialog.querySelector("form").reset();
    dialog.querySelector("output").replaceChildren();
    dialog.showModal();
  }
  if (closes) document.getElementById(closes).close();
  if (copies) {
    const text = document.getElementById(copies);
    getSelection().selectAllChildren(text);
    // Only https and loopback have a clipboard.
    const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected: now copy it";
  }
});

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea")) return;
  const control = document.querySelector(`[aria-keyshortcuts~="${CSS.escape(event.key.toLowerCase())}"]`);
  if (control) {
    event.preventDefault();
    control.click();
  }
});

function inUse() {
  // A command that was selected in order to copy it must not hold up the page that waits for its result.
  const reading = !getSelection().isCollapsed && !getSelection().anchorNode.parentElement.closest("section:has(pre)");
  return document.hidden || reading || document.querySelector("dialog[open]");
}

function showInPlace(page) {
  const stops = () => [...document.querySelectorAll("a, button, summary, h1, .capped, .scroll")];
  const states = stops().map((stop) => [stop === document.activeElement, stop.scrollLeft, stop.scrollTop]);
  show(page);
  // Where controls have come or gone, the same place would be another control.
  if (stops().length !== states.length) return states.some(([focused]) => focused) && focusHeading();
  stops().forEach((stop, place) => {
    const [focused, left, top] = states[place];
    stop.scrollTo(left, top);
    if (focused && stop.matches("h1")) focusHeading();
    else if (focused) stop.focus({ preventScroll: true });
  });
}

async function refresh() {
  try {
    const page = inUse() ? null : await freshPage();
    if (page && !inUse()) showInPlace(page);
  } catch {
    document.getElementById("offline")?.removeAttribute("hidden");
  }
  setTimeout(refresh, REFRESH_MILLISECONDS);
}

if ("live" in document.body.dataset) setTimeout(refresh, REFRESH_MILLISECONDS);
