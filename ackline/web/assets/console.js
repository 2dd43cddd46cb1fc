// This script keeps pages fresh, sends forms in place and takes dropped files. Every page also works without it.

const PATIENCE_MS = 5000; // After this long without an answer, the page says that it is out of date.
const GIVE_UP_MS = 20000;
const OUTAGES_EVERY_MS = 3000;
const HEADERS = { Accept: "text/html", "X-Ackline-Script": "1" };

const find = (selector, root = document) => root.querySelector(selector);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const problemIn = (page) => find("#problem", page)?.textContent;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// The messages lie at the window's lower edge, so they are in sight however far the page is scrolled.
function showMessage(id, text) {
  const message = find(id);
  const place = message.firstElementChild ?? message;
  if (place.textContent !== (text ?? "")) place.textContent = text ?? "";
  message.hidden = !text;
}

// Keeping pages fresh

let pressed = false; // Replacing a button between press and release would lose the click.
addEventListener("pointerdown", (event) => (pressed = event.button === 0 && !event.target.closest("select")));
for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => (pressed = false));

async function keepFresh() {
  let freshAt = new Date();
  const sayStale = (why) => showMessage("#stale", `This page is not fresh (${freshAt.toLocaleTimeString()}): ${why}`);
  for (;;) {
    const { live } = find("main").dataset;
    await sleep(live ?? OUTAGES_EVERY_MS);
    if (document.hidden) continue;
    const impatient = setTimeout(sayStale, PATIENCE_MS, "the server does not answer.");
    try {
      const signal = AbortSignal.timeout(GIVE_UP_MS);
      const response = await fetch(live ? location.href : "/outages", { headers: HEADERS, signal });
      const hindrance = update(response, parse(await response.text()), live);
      if (hindrance) sayStale(hindrance);
      else showMessage("#stale", null);
      if (!hindrance) freshAt = new Date();
    } catch {
      sayStale("the server does not answer.");
    }
    clearTimeout(impatient);
  }
}

// Bring the page up to date, or return why that cannot be done.
function update(response, page, live) {
  if (new URL(response.url).pathname === "/sign-in") return "your session has ended.";
  if (!find("#outages", page)) return `a proxy answers with status ${response.status}.`;
  patch(find("#outages"), find("#outages", page));
  if (!response.ok && !problemIn(document)) return problemIn(page);
  if (!live) return null;
  const main = find("main");
  if (pressed || (!getSelection().isCollapsed && getSelection().containsNode(main, true))) {
    return "updates are paused while you select text.";
  }
  const focused = main.contains(document.activeElement) && document.activeElement;
  patch(main, find("main", page));
  document.title = page.title;
  if (focused && !focused.isConnected) focusLike(focused);
  return null;
}

// Change only what differs, so that focus, scrolling and typed text stay as they are. A link or a form is
// replaced whole, since it must never keep the focus while it comes to mean something else.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const olds = [...old.childNodes];
  const fits = old.nodeName === fresh.nodeName && old.nodeType === Node.ELEMENT_NODE;
  if (!fits || old.matches("a, form") || olds.length !== fresh.childNodes.length) return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  [...fresh.childNodes].forEach((child, index) => patch(olds[index], child));
}

function focusLike(gone) {
  const identity = (element) =>
    element.id || element.href || `${element.form?.getAttribute("action")} ${element.name} ${element.ariaLabel}`;
  const same = [...find("main").querySelectorAll(gone.localName)].find((one) => identity(one) === identity(gone));
  (same ?? find("main")).focus({ preventScroll: true });
}

// Sending forms

let sending = false;

// A form that fails leaves its page as it is, with word of why. One that is on its way cannot be sent again.
function send(form) {
  const [button, progress] = [find("button", form), find("progress", form)];
  const data = new FormData(form);
  const size = [...data.values()].reduce((sum, value) => sum + (value.size ?? 0), 0);
  if (size > form.dataset.maxBytes) return showMessage("#refused", "Nothing was done: that is over the size limit.");
  const setBusy = (busy) => {
    button.ariaDisabled = busy || null;
    if (progress) progress.hidden = !busy;
  };
  const address = new URL(form.getAttribute("action"), location).href;
  const request = new XMLHttpRequest(); // Unlike fetch, this reports the upload's progress.
  if (progress) request.upload.onprogress = ({ loaded, total }) => (progress.value = loaded / total);
  else request.timeout = GIVE_UP_MS;
  request.onloadend = () => {
    const wasLedOn = request.responseURL && request.responseURL !== address;
    if (request.status === 200 || wasLedOn) return location.assign(request.responseURL);
    sending = false;
    setBusy(false);
    const silence = request.status ? `A proxy answered with status ${request.status}` : "The server did not answer";
    const unknown = `${silence}, so this may not have been done. It is safe to try again.`;
    showMessage("#refused", problemIn(parse(request.responseText)) ?? unknown);
  };
  request.open("POST", address);
  for (const header of Object.entries(HEADERS)) request.setRequestHeader(...header);
  request.send(progress ? data : new URLSearchParams(data));
  sending = true;
  setBusy(true);
  showMessage("#refused", null);
}

addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("submit", (event) => {
  if (event.target.method !== "post" || event.target.matches("#sign-in")) return;
  event.preventDefault();
  if (!sending) send(event.target);
});

// `ackline dev` prints a link with a ticket after the #, which browsers send to no server.
function signInFromLink(form) {
  if (!/^#\d+[-.]/.test(location.hash)) return;
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  form.submit();
}

// Dropping files

// Put the files in the form's inputs, or return why that cannot be done.
function takeDrop({ target, dataTransfer }) {
  const inputs = [...document.querySelectorAll("#new [type=file]")];
  const input = target.closest?.(".drop")?.querySelector("input") ?? inputs[0];
  const files = [...dataTransfer.files];
  const folder = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).find((entry) => entry?.isDirectory);
  if (folder) return `“${folder.name}” is a folder. Open it, and drop the files that are in it.`;
  if (!input) return "This job type takes no file.";
  const put = (input, ...files) => {
    const chosen = new DataTransfer();
    for (const file of files) chosen.items.add(file);
    input.files = chosen.files;
  };
  if (files.length === 1) return put(input, ...files);
  if (input.multiple) {
    const other = files.find((file) => !/\.(edf|bdf|rec)$/i.test(file.name));
    return other ? `“${other.name}” is not named as a recording. To score files, choose “score”.` : put(input, ...files);
  }
  const truthInput = inputs.find((one) => one.name === "truth");
  const truths = files.filter((file) => /truth|solution|answer/i.test(file.name));
  if (!truthInput || files.length !== 2 || truths.length !== 1) return "Drop one file at a time, each on its own place.";
  put(truthInput, truths[0]);
  return put(inputs.find((one) => one !== truthInput), files.find((file) => file !== truths[0]));
}

addEventListener("dragover", (event) => find("#new") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!find("#new") || !event.dataTransfer.files.length) return;
  event.preventDefault();
  showMessage("#refused", takeDrop(event));
});

if (find("#sign-in")) signInFromLink(find("#sign-in"));
else keepFresh();
