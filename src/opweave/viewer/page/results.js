// The rows of an answer, one at a time.

const SWIPE_DISTANCE = 40;
const MAX_ROW_TEXT = 20000;
const JSON_SCALAR = /"[^"\\]*(?:\\.[^"\\]*)*"|[^\s"[\]{}:,]+/g;

// Keeps each key and scalar as its own text, for JSON.parse refuses NaN and rounds an int64.
function parseVerbatim(text) {
  return JSON.parse(text.replace(JSON_SCALAR, JSON.stringify));
}

// The rows of a tensor or of named tensors, or null if they have no first axis in common.
function rowsOf(value) {
  if (Array.isArray(value)) return value;
  const columns = typeof value === "object" ? Object.entries(value) : [];
  const first = columns[0]?.[1];
  const fits = ([, column]) => Array.isArray(column) && column.length === first.length;
  if (!columns.length || !columns.every(fits)) return null;
  return first.map((_, row) => Object.fromEntries(columns.map(([key, all]) => [key, all[row]])));
}

// Outputs in columns are rows only if there is one for each row of the inputs.
function answerRows(text, inputs) {
  const [[key, value]] = Object.entries(parseVerbatim(text));
  if (key !== '"outputs"') return value;
  const rows = rowsOf(value);
  return rows && rows.length === rowsOf(inputs ?? "")?.length ? rows : [value];
}

function cutBetweenValues(text) {
  if (text.length <= MAX_ROW_TEXT) return text;
  const end = text.lastIndexOf(", ", MAX_ROW_TEXT) + 1 || MAX_ROW_TEXT;
  return `${text.slice(0, end)} … (${counted(text.length - end, "more character")})`;
}

function rowText(value, separator = "\n") {
  if (typeof value === "string") return value;
  const inner = (each) => rowText(each, ", ");
  if (Array.isArray(value)) return `[${value.map(inner).join(", ")}]`;
  const text = Object.entries(value).map(([key, each]) => `${key}: ${inner(each)}`).join(separator);
  return separator === "\n" ? text : `{${text}}`;
}

class Results {
  #rows = [];
  #place = 0;
  #touch = null;
  #panel = byId("results");

  constructor() {
    byId("previous").addEventListener("click", () => this.#go(this.#place - 1));
    byId("next").addEventListener("click", () => this.#go(this.#place + 1));
    this.#panel.addEventListener("keydown", (event) => this.#press(event));
    this.#panel.addEventListener("pointerdown", (event) => (this.#touch = event));
    this.#panel.addEventListener("pointerup", (event) => this.#swipe(event));
  }

  show(rows, source) {
    byId("source").textContent = source;
    this.#rows = rows;
    this.#panel.hidden = false;
    this.#go(0);
    this.#panel.focus();
  }

  hide() {
    this.#panel.hidden = true;
  }

  #go(place) {
    const count = this.#rows.length;
    this.#place = Math.max(Math.min(place, count - 1), 0);
    byId("position").textContent = count ? `Row ${this.#place + 1} of ${count}` : "No rows";
    byId("row").textContent = cutBetweenValues(rowText(this.#rows[this.#place] ?? ""));
    // A button that is really disabled would lose the focus.
    byId("previous").setAttribute("aria-disabled", this.#place === 0);
    byId("next").setAttribute("aria-disabled", this.#place >= count - 1);
  }

  #press(event) {
    const place = this.#place;
    const target = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: Infinity }[event.key];
    if (target === undefined || hasModifier(event)) return;
    event.preventDefault();
    this.#go(target);
  }

  // A drag with a mouse selects text.
  #swipe(event) {
    if (event.pointerType === "mouse" || this.#touch?.pointerId !== event.pointerId) return;
    const across = event.clientX - this.#touch.clientX;
    const down = event.clientY - this.#touch.clientY;
    if (Math.abs(across) > Math.max(SWIPE_DISTANCE, Math.abs(down))) {
      this.#go(this.#place - Math.sign(across));
    }
  }
}
