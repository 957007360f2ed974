const tabs = [...document.querySelectorAll("[role=tab]")];

function openTab(chosen) {
  for (const tab of tabs) {
    tab.ariaSelected = tab === chosen;
    document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  history.replaceState(null, "", chosen === tabs[0] ? location.pathname + location.search : "#table");
  chosen.focus();
}

tabs.forEach((tab, index) => {
  tab.addEventListener("click", () => openTab(tab));
  tab.addEventListener("keydown", ({ key }) => ["ArrowLeft", "ArrowRight"].includes(key) && openTab(tabs[1 - index]));
});

if (location.hash === "#table") openTab(tabs[1]);
