// A click on a heading sorts the whole table: ascending, descending, and then in its original sections again.
function enableSorting(table) {
  const sections = [...table.tBodies].map((body) => [body, [...body.rows]]);
  const headings = [...table.tHead.lastElementChild.cells];
  const collator = new Intl.Collator(undefined, { numeric: true });

  function sortRows(heading) {
    const direction = { ascending: "descending", descending: null }[heading.ariaSort];
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = direction === undefined ? "ascending" : direction;
    for (const [body, rows] of sections) body.replaceChildren(...(heading.ariaSort ? [] : rows));
    if (!heading.ariaSort) return;
    const sign = heading.ariaSort === "ascending" ? 1 : -1;
    const items = sections.flatMap(([, rows]) => rows).map((row) => {
      const text = row.cells[heading.cellIndex].textContent;
      const number = parseFloat(text.replaceAll("\u2212", "-").replaceAll(",", "").replace(/^</, "0e"));
      return { row, text, number };
    });
    // Cells without a number go last in both directions.
    items.sort((a, b) => isNaN(a.number) - isNaN(b.number) || sign * (a.number - b.number || collator.compare(a.text, b.text)));
    sections[0][0].append(...items.map((item) => item.row));
  }

  for (const heading of headings) {
    heading.tabIndex = 0;
    heading.addEventListener("click", () => sortRows(heading));
    heading.addEventListener("keydown", (event) => event.key === "Enter" && sortRows(heading));
  }
}

// A row stays visible if it contains every word of the filter.
function filterRows(input) {
  const words = input.value.toLowerCase().split(/\s+/);
  for (const row of input.closest("section").querySelectorAll("tbody tr")) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}

// Scrolling by script also works in MLflow's frame, where following a link would replace the page.
function showSection(event) {
  event.preventDefault();
  const target = document.getElementById(event.currentTarget.getAttribute("href").slice(1));
  target.open = true;
  target.scrollIntoView();
}

document.querySelectorAll("table").forEach(enableSorting);
for (const input of document.querySelectorAll("h3 input")) input.addEventListener("input", () => filterRows(input));
for (const link of document.querySelectorAll("nav a")) link.addEventListener("click", showSection);
