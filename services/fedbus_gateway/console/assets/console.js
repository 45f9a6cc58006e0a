// The server draws every page. This keeps one up to date, and sends its forms.

const said = document.getElementById("said");
const state = document.getElementById("state");
const drawn = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
let over = false;

function replace(part, fresh) {
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  const scrolls = [...part.querySelectorAll("div")].map((each) => each.scrollLeft);
  drawn.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll("div").forEach((each, at) => (each.scrollLeft = scrolls[at] ?? 0));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  try {
    const response = await fetch(location.href);
    if (!response.ok) throw new Error((await response.json()).detail);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const fresh of page.querySelectorAll("[data-live]")) {
      if (drawn.get(fresh.id) !== fresh.innerHTML) replace(document.getElementById(fresh.id), fresh);
    }
    state.textContent = "";
  } catch (error) {
    state.textContent = `Not live: ${error.message}`;
  }
}

async function follow() {
  if (over) return;
  if (!document.hidden) await refresh();
  setTimeout(follow, 1500);
}

function encoded(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, content: reader.result.split(",").pop() });
    reader.readAsDataURL(file);
  });
}

async function send(form) {
  const body = {};
  for (const [name, value] of new FormData(form)) {
    if (!(value instanceof File)) body[name] = value;
    else if (value.name) body[name] = await encoded(value);
  }
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(form.getAttribute("action"), { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  Object.assign(said, { className: "", textContent: "Working…" });
  try {
    const answer = await send(form);
    Object.assign(said, { className: "good", textContent: answer.said });
    if (answer.secret) {
      const box = Object.assign(document.createElement("textarea"), { value: answer.secret, readOnly: true, ariaLabel: "Invitation" });
      said.append(box);
      box.select();
    }
    if ((over = Boolean(answer.over))) document.querySelector("main").replaceChildren();
  } catch (error) {
    Object.assign(said, { className: "bad", textContent: error.message });
  }
  said.prepend(Object.assign(document.createElement("button"), { textContent: "Close", onclick: () => said.replaceChildren() }));
});

setTimeout(follow, 1500);
