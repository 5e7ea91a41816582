"use strict";
// Render each case grid one page at a time. Text from users and models is inserted only as text nodes.

const PAGE_SIZE = 50;
const STATE_ICONS = { pass: "✓", mixed: "◐", fail: "✗", forbidden: "forbidden", undecided: "?" };
const DEFAULT_VIEW = { query: "", state: "all", model: "", other: "", slice: "", offset: 0 };
const hasState = (cells, ...states) => cells.some((cell) => states.includes(cell?.state));
// `cells` are those of the selected models, with null for a model that has no trial.
const FILTERS = {
  all: () => true,
  failing: (cells) => hasState(cells, "fail", "mixed", "forbidden"),
  newly_failing: (_, row) => row.is_newly_failing,
  forbidden: (cells) => hasState(cells, "forbidden"),
  mixed: (cells) => hasState(cells, "mixed"),
  undecided: (cells) => !cells.length || cells.some((cell) => !cell || cell.is_incomplete || cell.state === "undecided"),
  differing: (cells) => new Set(cells.filter(Boolean).map((cell) => cell.state)).size > 1,
};

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function renderBlocks(blocks = []) {
  return blocks.flatMap(([title, text]) => [
    createElement("h4", {}, title),
    createElement("pre", {}, text === null ? "(none)" : text || "(empty)"),
  ]);
}

function renderTrialSummary({ verdict, label, reason, blocks, metadata }) {
  const badge = createElement("b", { className: "level" }, label ? `${verdict}: ${label}` : verdict);
  return createElement(
    "div",
    { className: `trial-summary ${verdict}` },
    createElement("p", {}, badge, " ", createElement("span", { className: "muted" }, metadata)),
    reason && createElement("p", {}, reason),
    renderBlocks(blocks),
  );
}

function renderCellDetails(model, cell) {
  const omission = cell?.omitted_trial_count && `This page omits ${formatCount(cell.omitted_trial_count, "trial")}.`;
  return createElement(
    "article",
    {},
    createElement("h3", {}, `${model}: ${cell?.label ?? "no trials"}`),
    omission && createElement("p", { className: "omitted" }, omission),
    cell?.summaries?.map(renderTrialSummary),
  );
}

function buildSearchText(row) {
  const cells = row.cells.filter(Boolean);
  const summaries = cells.flatMap((cell) => cell.summaries ?? []);
  const blocks = [row, ...summaries].flatMap((item) => item.blocks ?? []);
  const failures = [...cells.flatMap((cell) => cell.failure_labels), ...summaries.map((summary) => summary.reason)];
  return [row.id, row.preview, ...failures, ...blocks.map(([, text]) => text)].join("\n").toLowerCase();
}

class CaseGrid {
  constructor(root) {
    const [{ slices, command }, ...rows] = JSON.parse(root.querySelector("script").textContent);
    const form = root.querySelector("form");
    Object.assign(this, { root, rows, command, controls: form.elements });
    this.headers = [...root.querySelectorAll("thead .model")];
    this.models = this.headers.map((header) => header.lastChild.textContent);
    this.hasInputs = Boolean(root.querySelector("thead .input"));
    slices.forEach((name, index) => this.controls.slice.add(new Option(name, index)));
    form.onsubmit = (event) => event.preventDefault();
    form.oninput = ({ target }) => this.changeView({ [target.name]: target.value, offset: 0 });
    this.controls.previous.onclick = () => this.changeView({ offset: this.view.offset - PAGE_SIZE });
    this.controls.next.onclick = () => this.changeView({ offset: this.view.offset + PAGE_SIZE });
  }

  /** Apply `changes`, and complete a pair of distinct models where the view needs one. */
  changeView(changes) {
    const view = { ...this.view, ...changes };
    const selectOther = (model) => (model === "0" ? "1" : "0");
    if (changes.model === "") view.other = "";
    if (changes.other && [view.other, ""].includes(view.model)) view.model = selectOther(view.other);
    if (changes.other === "" && view.state === "differing") view.model = "";
    const needsOther = view.other ? view.other === view.model : view.model && view.state === "differing";
    if (needsOther) view.other = selectOther(view.model);
    this.render(view);
    saveViews();
  }

  findRows({ query, state, model, other, slice }) {
    const columns = [model, other].filter(Boolean);
    const text = query.trim().toLowerCase();
    return this.rows.filter(
      (row) =>
        FILTERS[state](columns.length ? columns.map((column) => row.cells[column]) : row.cells, row) &&
        (!slice || row.slices?.includes(Number(slice))) &&
        (!text || (row.searchText ??= buildSearchText(row)).includes(text)),
    );
  }

  /** Set the controls and the rows from `view`, so that they cannot disagree. */
  render(view) {
    const { offset, ...values } = (this.view = view);
    for (const [name, value] of Object.entries(values)) {
      if (this.controls[name].value !== value) this.controls[name].value = value;
    }
    const rows = this.findRows(view);
    const pageRows = rows.slice(offset, offset + PAGE_SIZE);
    this.headers.forEach((header, column) => {
      header.hidden = Boolean(view.other) && ![view.model, view.other].includes(String(column));
    });
    this.root.querySelector("tbody").replaceChildren(...pageRows.map((row) => this.renderRow(row)));
    const range = `${offset + 1} to ${offset + pageRows.length} of ${rows.length.toLocaleString("en")}`;
    this.root.querySelector("[role=status]").textContent = pageRows.length ? range : "No case matches";
    this.controls.previous.disabled = offset === 0;
    this.controls.next.disabled = offset + PAGE_SIZE >= rows.length;
  }

  renderRow(row) {
    const badges = [
      row.is_newly_failing && createElement("small", { className: "danger" }, "newly failing"),
      row.is_known_failing && createElement("small", { className: "muted" }, "known failing"),
    ];
    return createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, row.id, badges),
      this.hasInputs && createElement("td", { className: "input" }, row.preview),
      this.headers.map((header, column) => !header.hidden && this.renderCell(row, column)),
    );
  }

  renderCell(row, column) {
    const cell = row.cells[column];
    const marker = this.headers[column].firstChild.cloneNode(true);
    if (!cell) return createElement("td", { className: "muted" }, marker, "no trials");
    const properties = {
      type: "button",
      className: cell.state,
      ariaLabel: `${row.id}, ${this.models[column]}: ${cell.state}, ${cell.label}`,
      onclick: () => this.openDialog(row, this.view.other ? [this.view.model, this.view.other] : [column]),
    };
    const button = createElement("button", properties, `${STATE_ICONS[cell.state]} ${cell.label}`);
    return createElement("td", {}, marker, button);
  }

  openDialog(row, columns) {
    const dialog = document.querySelector("dialog");
    const command = this.command && createElement("code", {}, `${this.command} ${row.argument ?? row.id}`);
    const outputs = columns.toSorted((a, b) => a - b).map((i) => renderCellDetails(this.models[i], row.cells[i]));
    dialog.querySelector("h2").textContent = row.id;
    const details = dialog.querySelector(".details");
    details.replaceChildren(
      ...(command ? [createElement("p", { className: "muted" }, "In full: ", command)] : []),
      ...renderBlocks(row.blocks ?? (this.hasInputs ? [["input, abridged", row.preview]] : [])),
      createElement("div", { className: "outputs" }, outputs),
    );
    dialog.showModal();
    details.scrollTop = 0;
  }

  /** Show `view` as a new history entry, and move the focus to the grid. */
  navigateTo(view) {
    history.pushState(null, "", `#${this.root.id}`);
    this.render(view);
    saveViews();
    this.root.querySelector("h3").focus({ preventScroll: true });
    this.root.scrollIntoView();
  }
}

const grids = new Map([...document.querySelectorAll(".cases")].map((root) => [root.id, new CaseGrid(root)]));

// The views are kept in the history entry, so Back and Forward restore them.
function saveViews() {
  history.replaceState(Object.fromEntries([...grids].map(([id, grid]) => [id, grid.view])), "");
}

function restoreViews() {
  for (const [id, grid] of grids) {
    const view = history.state?.[id] ?? grid.view ?? DEFAULT_VIEW;
    // A reload may show a newer report, which lacks an option of the saved view.
    const hasOption = (name) => [...grid.controls[name].options].some((option) => option.value === view[name]);
    const isValid = ["state", "model", "other", "slice"].every(hasOption);
    if (JSON.stringify(view) !== JSON.stringify(grid.view)) grid.render(isValid ? view : DEFAULT_VIEW);
  }
  saveViews();
}

for (const link of document.querySelectorAll(".case-link")) {
  const grid = grids.get(link.hash.slice(1));
  const view = { ...DEFAULT_VIEW, ...link.dataset };
  const count = grid.findRows(view).length;
  link.textContent = `Show ${formatCount(count, "case")}`;
  link.hidden = !count;
  link.onclick = (event) => {
    event.preventDefault();
    grid.navigateTo(view);
  };
}
for (const button of document.querySelectorAll("button[name=slice]")) {
  button.onclick = () => grids.get(button.dataset.grid).navigateTo({ ...DEFAULT_VIEW, slice: button.value });
}
addEventListener("popstate", restoreViews);
restoreViews();
