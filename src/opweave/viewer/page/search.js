// Finding nodes by name or op. Enter goes to the next match, and Shift+Enter to the one before.

class Search {
  #nodes = [];
  #matches = [];
  #place = -1;
  #box = byId("search");

  constructor(goTo) {
    this.goTo = goTo;
    this.#box.addEventListener("input", () => this.#find());
    this.#box.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.#step(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") this.leave();
    });
    byId("matches").addEventListener("keydown", (event) => event.key === "Escape" && this.leave());
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || hasModifier(event) || event.target.matches("input, textarea")) return;
      event.preventDefault();
      this.#box.focus();
    });
  }

  reset(nodes) {
    this.#nodes = [...nodes.filter((node) => node.item), ...nodes.filter((node) => !node.item)];
    this.#clear();
  }

  get isActive() {
    return !byId("matches").hidden;
  }

  // The matches go, and the node that was found stays selected.
  leave() {
    this.#clear();
    byId("canvas").focus();
  }

  #clear() {
    this.#box.value = "";
    this.#find();
  }

  #find() {
    const query = this.#box.value.trim().toLowerCase();
    const has = (node) => `${node.name} ${node.op}`.toLowerCase().includes(query);
    this.#matches = query ? this.#nodes.filter(has) : [];
    const title = `Found ${counted(this.#matches.length, "node")}`;
    const visit = (node) => this.#visit(this.#matches.indexOf(node));
    const list = listing(title, this.#matches, (node) => nodeLink(node, visit));
    setChildren(byId("matches"), list.length ? list : faint("No node matches."));
    byId("matches").hidden = !query;
    byId("match-place").textContent = "";
    this.#place = -1;
  }

  #step(direction) {
    const count = this.#matches.length;
    if (count) this.#visit((Math.max(this.#place + direction, -1) + count) % count);
  }

  #visit(place) {
    const rows = byId("matches").querySelectorAll("li");
    rows[this.#place]?.removeAttribute("aria-current");
    rows[place]?.setAttribute("aria-current", "true");
    this.#place = place;
    byId("match-place").textContent = `${place + 1} of ${this.#matches.length}`;
    this.goTo(this.#matches[place]);
    rows[place]?.scrollIntoView({ block: "nearest" });
  }
}
