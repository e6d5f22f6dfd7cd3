// Tables that sort and filter.

const FIRST_ROWS = 8;

// Names and paths wrap between their parts, and not in the middle of a word.
const breakable = (text) =>
  text.split(/(?<=[A-Za-z0-9\]][/_.,])(?=\w{3}|\[)/).flatMap((part) => [element("wbr"), part]).slice(1);

function tableCell(kind, value, detail, noise) {
  if (kind === "name") return element("td", kind, ...breakable(value), element("small", "", ...breakable(detail)));
  if (kind === "text" || value === null) return element("td", kind, value ?? "");
  if (kind === "count") return element("td", kind, value.toLocaleString("en", { maximumSignificantDigits: 3 }));
  return element("td", kind, (noise && kind === "change" ? "≈ " : "") + duration(value, kind !== "time"));
}

function setUpTable(section, { columns, rows, rest }) {
  const filter = section.querySelector("input");
  const more = section.querySelector(".more");
  const shown = columns.map(([label, kind], index) => ({ label, kind, index })).filter(({ kind }) => kind !== "detail");
  const body = element("tbody");
  let all = false;

  const draw = () => {
    const query = filter.value.trim().toLowerCase();
    const matching = rows.filter(([row]) => row.some((cell) => cell?.toLowerCase?.().includes(query)));
    const cells = ([row, noise]) => shown.map(({ kind, index }) => tableCell(kind, row[index], row[index + 1], noise));
    more.hidden = matching.length <= FIRST_ROWS + 2;
    const listed = all || more.hidden ? matching : matching.slice(0, FIRST_ROWS);
    body.replaceChildren(...listed.map((row) => element("tr", row[1] ? "noise" : "", ...cells(row))));
    more.textContent = all ? "Show fewer" : `Show all ${matching.length}`;
  };
  const headers = shown.map(({ label, kind, index }) => {
    const header = element("th", kind, element("button", "", label));
    const textual = kind === "name" || kind === "text";
    header.onclick = () => {
      const ascending = header.ariaSort ? header.ariaSort === "descending" : textual;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.ariaSort = ascending ? "ascending" : "descending";
      const order = (a, b) => (ascending ? 1 : -1) * (textual ? a.localeCompare(b) : a - b);
      // A change that may be chance never ranks above one that is not.
      rows.sort(([a, aNoise], [b, bNoise]) => (kind === "change" && aNoise - bNoise) || order(a[index], b[index]));
      draw();
    };
    return header;
  });

  filter.oninput = draw;
  more.onclick = () => {
    all = !all;
    draw();
  };
  section.querySelector("table").append(element("thead", "", element("tr", "", ...headers)), body);
  section.querySelector(".rest").textContent = rest;
  draw();
}
