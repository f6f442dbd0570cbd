// Comforts only: every page works without this.

const ticks = (form) => [...form.querySelectorAll("td input[type=checkbox]")];

function followTicks() {
  for (const button of document.querySelectorAll("[data-needs-choice]")) {
    button.disabled = !ticks(button.form).some((tick) => tick.checked);
  }
}

function markChangedParameters() {
  for (const tab of document.querySelectorAll("[role=tab]")) {
    const inputs = [...document.getElementById(tab.getAttribute("aria-controls")).querySelectorAll("[data-default]")];
    inputs.forEach((input) => input.classList.toggle("changed", input.value !== input.dataset.default));
    tab.classList.toggle("changed", inputs.some((input) => input.classList.contains("changed")));
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-all]")) {
    ticks(target.form).forEach((tick) => (tick.checked = target.checked));
  } else if (target.closest(".cell")) {
    target.classList.add("changed");
    target.closest("tr").querySelector("input[type=checkbox]").checked = true;
  }
  followTicks();
  markChangedParameters();
});

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  }
});

// A second click must not start a second run.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "post" && form.hasAttribute("aria-busy")) event.preventDefault();
  form.setAttribute("aria-busy", "true");
});
window.addEventListener("pageshow", () => {
  document.querySelectorAll("form[aria-busy]").forEach((form) => form.removeAttribute("aria-busy"));
  followTicks();
  markChangedParameters();
});

function setUpTabs(holder) {
  const tabs = [...holder.querySelectorAll("[role=tab]")];
  const show = (chosen) => {
    for (const tab of tabs) {
      tab.setAttribute("aria-selected", tab === chosen);
      tab.tabIndex = tab === chosen ? 0 : -1;
      document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
    }
  };
  tabs.forEach((tab, index) => {
    tab.addEventListener("click", () => show(tab));
    tab.addEventListener("keydown", ({ key }) => {
      const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
      if (!step) return;
      const next = tabs.at((index + step) % tabs.length);
      show(next);
      next.focus();
    });
  });
  holder.querySelector("[role=tablist]").hidden = false;
  show(tabs[0]);
}

// The part is fetched again every so many seconds. What is ticked in it, and the focus, stay.
async function keepLive() {
  let part, shown;
  while ((part = document.querySelector("[data-live]"))) {
    await new Promise((resolve) => setTimeout(resolve, part.dataset.live * 1000));
    const answer = document.hidden ? null : await fetch(location.href).catch(() => null);
    if (!answer?.ok) continue;
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.querySelector("[data-live], #run");
    if (!fresh || fresh.outerHTML === shown || part.hasAttribute("aria-busy")) continue;
    shown = fresh.outerHTML;
    const stops = (holder) => [...holder.querySelectorAll("a, button, input, [tabindex]")];
    const focused = stops(part).find((stop) => stop === document.activeElement);
    const ticked = new Set(ticks(part).filter((tick) => tick.checked).map((tick) => tick.value));
    part.replaceWith(fresh);
    ticks(fresh).forEach((tick) => (tick.checked = ticked.has(tick.value)));
    followTicks();
    if (focused) stops(fresh).find((stop) => stop.isEqualNode(focused))?.focus();
  }
}

document.querySelectorAll("[data-tabs]").forEach(setUpTabs);
keepLive();
