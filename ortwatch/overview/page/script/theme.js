// Light or dark: the system's choice, until the reader makes one.

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function startTheme(redraw) {
  const button = document.getElementById("theme");
  let chosen = storedTheme();
  const isDark = () => (chosen ? chosen === "dark" : systemIsDark.matches);
  function apply() {
    document.documentElement.dataset.theme = isDark() ? "dark" : "light";
    button.setAttribute("aria-pressed", isDark());
    redraw();
  }
  button.addEventListener("click", () => {
    chosen = isDark() ? "light" : "dark";
    storedTheme(chosen);
    apply();
  });
  systemIsDark.addEventListener("change", apply);
  apply();
}

function storedTheme(choice) {
  try {
    if (choice) localStorage.setItem("ortwatch-theme", choice);
    return localStorage.getItem("ortwatch-theme");
  } catch {
    return null; // A sandboxed page has no storage.
  }
}
