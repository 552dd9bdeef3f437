// Sorts and filters the studies. Only a page of them is in the document at a time, so that thousands stay quick.
const PAGE = 200;
document.documentElement.className = "loading";
addEventListener("DOMContentLoaded", () => {
  const [form, more, count] = ["filters", "more", "count"].map((id) => document.getElementById(id));
  const body = document.querySelector("tbody");
  const headings = [...document.querySelectorAll("thead th")];
  const rows = [...body.rows].map((element) => ({ element, text: element.textContent.toLowerCase() }));
  const byName = new Intl.Collator(undefined, { numeric: true }).compare;
  let shown = PAGE;

  function show() {
    const words = form.search.value.toLowerCase().split(/\s+/);
    const chosen = rows.filter(({ element, text }) =>
      ["category", "reading"].every((name) => ["", element.dataset[name]].includes(form[name].value)) &&
      (!form.referral.checked || "referral" in element.dataset) &&
      words.every((word) => text.includes(word)));
    body.classList.toggle("referrals", form.referral.checked);
    body.replaceChildren(...chosen.slice(0, shown).map((row) => row.element));
    count.textContent = `${Math.min(shown, chosen.length)} of ${chosen.length} shown`;
    more.hidden = shown >= chosen.length;
  }

  function sortBy(heading) {
    const isNumber = heading.classList.contains("number");
    const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumber;
    for (const row of rows) {
      const cell = row.element.cells[heading.cellIndex];
      row.key = cell.dataset.value ?? cell.textContent;
    }
    const compare = isNumber ? (a, b) => parseFloat(a) - parseFloat(b) : byName;
    rows.sort((a, b) => !a.key - !b.key || (isDescending ? -1 : 1) * compare(a.key, b.key));
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = isDescending ? "descending" : "ascending";
    show();
  }

  for (const heading of headings) heading.querySelector("button")?.addEventListener("click", () => sortBy(heading));
  form.addEventListener("input", () => { shown = PAGE; show(); });
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => { shown += PAGE; show(); });
  show();
  form.hidden = false;
  document.documentElement.className = "";
});
