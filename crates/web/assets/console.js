// Pages are made by the server. This sends their forms to the API and keeps them fresh.
//
// A form with data-url is sent as JSON with data-method. A number field gives a number, a checkbox
// a boolean, and the name "a.b" a nested field. An empty field is left out, or is null if it has
// data-null. Text from the server is only ever set as text.

{
  const root = document.documentElement;
  // This runs before the first paint, so the page never shows in the other theme.
  root.dataset.theme = localStorage.getItem("theme") ?? "";

  function switchTheme() {
    const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark;
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  }

  /** @type {number | undefined} */
  let toastTimer;

  /**
   * @param {string} text
   * @param {"good" | "bad"} tone
   */
  function toast(text, tone) {
    const element = document.getElementById("toast");
    if (!element) return;
    element.textContent = text;
    element.className = tone;
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => element.replaceChildren(), 8000);
  }

  /** @param {ParentNode} part */
  function showLocalTimes(part) {
    for (const element of part.querySelectorAll("time[data-local]")) {
      const time = new Date(element.getAttribute("datetime") ?? "");
      const local = new Date(time.getTime() - time.getTimezoneOffset() * 60_000);
      element.textContent = local.toISOString().slice(0, -1).replace("T", " ");
    }
  }

  /**
   * @param {string} question
   * @param {HTMLElement | null} button what was pressed
   * @returns {Promise<boolean>}
   */
  function confirmed(question, button) {
    const dialog = document.querySelector("dialog#confirm");
    if (!(dialog instanceof HTMLDialogElement)) return Promise.resolve(false);
    dialog.querySelector("p")?.replaceChildren(question);
    const yes = dialog.querySelector(".primary");
    yes?.replaceChildren(button?.textContent ?? "Yes");
    yes?.classList.toggle("danger", button?.classList.contains("danger"));
    dialog.returnValue = "";
    dialog.showModal();
    return new Promise((resolve) => {
      dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
    });
  }

  /**
   * @param {HTMLFormElement} form
   * @returns {Record<string, any>}
   */
  function valuesOf(form) {
    /** @type {Record<string, any>} */
    const values = {};
    for (const input of form.querySelectorAll("input, textarea")) {
      if (!(input instanceof HTMLInputElement || input instanceof HTMLTextAreaElement)) continue;
      /** @type {string | number | boolean | null} */
      let value = input.value;
      if (input instanceof HTMLInputElement && input.type === "checkbox") value = input.checked;
      else if (value === "" && "null" in input.dataset) value = null;
      else if (value === "") continue;
      else if (input.type === "number") value = Number(value);
      const [name = "", ...inner] = input.name.split(".");
      values[name] = inner.length ? { ...values[name], [inner.join(".")]: value } : value;
    }
    return values;
  }

  /**
   * @param {HTMLFormElement} form
   * @param {HTMLElement | null} button what was pressed
   */
  async function send(form, button) {
    const { method, url = "", next, done = "", raw } = form.dataset;
    const { name = "", ...values } = valuesOf(form);
    /** @param {string} path */
    const resolve = (path) => new URL(path.replace("{name}", encodeURIComponent(name)), location.href);
    const target = resolve(url);
    let body = JSON.stringify(values);
    if (raw !== undefined) {
      const { body: text, ...query } = values;
      body = text;
      target.search = new URLSearchParams(query).toString();
    }
    /** @param {string} body */
    const ask = async (body) => {
      const response = await fetch(target, { method, body });
      return response.status === 204 ? {} : response.json();
    };
    let answer = await ask(body);
    if (answer.loss) {
      if (!(await confirmed(`This will ${answer.loss}.`, button))) throw new Error("Nothing was changed.");
      answer = await ask(JSON.stringify({ ...values, force: true }));
    }
    if (answer.error) throw new Error(answer.error);
    const more = answer.more ? " There may be more." : "";
    sessionStorage.setItem("toast", done.replace(/\{(\w+)\}/, (_, field) => answer[field]) + more);
    if (next === undefined) location.reload();
    // A link to the sign-in page says where to go on, and anybody can make such a link.
    else location.assign(resolve(next).origin === location.origin ? resolve(next) : "/");
  }

  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!(form instanceof HTMLFormElement) || !form.dataset.url) return;
    event.preventDefault();
    if (form.ariaBusy) return;
    const question = form.dataset.confirm;
    if (question && !(await confirmed(question, event.submitter))) return;
    form.ariaBusy = "true";
    try {
      await send(form, event.submitter);
    } catch (error) {
      form.ariaBusy = null;
      const text = error instanceof Error ? error.message : String(error);
      const problem = form.querySelector(".problem");
      if (problem) problem.textContent = text;
      else toast(text, "bad");
    }
  });

  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element)) return;
    const dialog = target.closest("[data-opens]")?.nextElementSibling;
    if (dialog instanceof HTMLDialogElement) dialog.showModal();
    target.closest("[data-closes]")?.closest("dialog")?.close();
    if (target.closest("button[data-theme]")) switchTheme();
    if (target instanceof HTMLInputElement && "submits" in target.dataset) target.form?.submit();
  });

  document.addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
    if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      document.getElementById("find")?.focus();
    }
  });

  /**
   * Leaves the content alone while the user is at work in it.
   * @param {HTMLElement} live
   * @returns {Promise<string>} what to call the page's state
   */
  async function refresh(live) {
    const isInUse = () => live.contains(document.activeElement) || !getSelection()?.isCollapsed;
    if (document.hidden || isInUse()) return "Paused";
    const response = await fetch(location.href);
    if (response.redirected) location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("live");
    if (!response.ok || !fresh) return "Out of date";
    if (isInUse()) return "Paused";
    showLocalTimes(fresh);
    live.replaceChildren(...fresh.childNodes);
    return "Live";
  }

  document.addEventListener("DOMContentLoaded", async () => {
    showLocalTimes(document);
    toast(sessionStorage.getItem("toast") ?? "", "good");
    sessionStorage.removeItem("toast");
    const live = document.getElementById("live");
    const pulse = document.getElementById("pulse");
    while (live && pulse) {
      await new Promise((resolve) => setTimeout(resolve, Number(live.dataset.refresh) * 1000));
      const state = await refresh(live).catch(() => "Out of date");
      if (pulse.textContent !== state) pulse.textContent = state;
      pulse.classList.toggle("stale", state !== "Live");
    }
  });
}
