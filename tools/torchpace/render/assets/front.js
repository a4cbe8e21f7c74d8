// The front page: the search, links to regressions that it does not list, and the badge's address.
"use strict";

const search = document.getElementById("search");

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter((word) => word);
  let matches = 0;
  for (const section of document.querySelectorAll(".cases")) {
    const items = [...section.querySelectorAll("li")];
    const listed = words.length > 0 || !("searched" in section.dataset);
    for (const item of items) {
      const text = [...item.childNodes].filter((node) => !node.matches?.(".variants")).map((node) => node.textContent).join("").toLowerCase();
      item.hidden = !listed || !words.every((word) => text.includes(word));
    }
    section.classList.toggle("searched", words.length > 0);
    const shown = items.filter((item) => !item.hidden).length;
    section.hidden = !shown;
    matches += shown;
  }
  document.getElementById("overview").hidden = words.length > 0;
  document.getElementById("matches").textContent = words.length ? `${counted(matches, "case")} found` : "";
}

function follow() {
  const id = location.hash.slice(1);
  if (id.startsWith("regression-") && !document.getElementById(id)) location.replace(`${FOLDER}regressions.html#${id}`);
  search.value = address.read().get("find") ?? "";
  filter();
  document.getElementById(id)?.scrollIntoView();
}

search.hidden = false;
search.addEventListener("input", () => {
  address.write({ find: search.value });
  filter();
});
search.addEventListener("keydown", ({ key }) => {
  const links = document.querySelectorAll(".cases li:not([hidden]) a:not(.variants)");
  if (key === "Enter" && links.length === 1) links[0].click();
});
window.addEventListener("hashchange", follow);
// The comparison moves all that is below it.
compared.then(() => document.getElementById(location.hash.slice(1))?.scrollIntoView());
follow();

if (location.protocol !== "file:") {
  const site = new URL(ROOT || ".", location.href).href;
  document.getElementById("badge-markdown").textContent = `[![performance](${site}badge.svg)](${site})`;
}
