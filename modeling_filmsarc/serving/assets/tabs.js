const tabs = [...document.querySelectorAll("[role=tab]")];

function open(chosen) {
  for (const tab of tabs) {
    tab.ariaSelected = tab === chosen;
    document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  chosen.focus();
}

tabs.forEach((tab, index) => {
  tab.addEventListener("click", () => open(tab));
  tab.addEventListener("keydown", ({ key }) => ["ArrowLeft", "ArrowRight"].includes(key) && open(tabs[1 - index]));
});
