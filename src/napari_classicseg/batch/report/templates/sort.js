// Sorts the overview table by the clicked column, numerically where both cells are numbers.
const table = document.getElementById("table");
const collator = new Intl.Collator(undefined, { numeric: true });
for (const heading of table.tHead.rows[0].cells) {
  heading.onclick = () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const cell of heading.parentNode.cells) cell.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...table.tBodies[0].rows].map((row) => {
      const text = row.cells[heading.cellIndex].textContent.trim();
      return { row, text, number: Number(text.replaceAll(",", "")) };
    });
    const compareCells = (a, b) => a.number - b.number || collator.compare(a.text, b.text);
    rows.sort((a, b) => !a.text - !b.text || sign * compareCells(a, b)); // Empty cells come last.
    table.tBodies[0].append(...rows.map(({ row }) => row));
  };
}
