// The drawing of one model: what is open, what is selected, and the controls for both.

const PAN_STEP = 80;
const PAN_KEYS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

class Graph {
  #model = null;
  #selected = null;
  #shownNode = null;
  #canvas = byId("canvas");
  #camera = new Camera(this.#canvas, byId("world"));
  #goTo = (node) => this.#visit(() => this.#uncover(itemFor(node), node));
  #search = new Search(this.#goTo);

  constructor() {
    const on = (id, type, action) => {
      byId(id).addEventListener(type, (event) => this.#model && action(event));
    };
    on("canvas", "click", (event) => this.#visit(() => this.#click(event)));
    on("canvas", "keydown", (event) => this.#visit(() => this.#press(event), true));
    on("by-time", "change", () => this.#draw());
    on("fold", "click", () => this.#visit(() => this.#foldAll()));
    on("fit", "click", () => this.#camera.fit(this.#model.root));
    on("zoom-in", "click", () => this.#camera.zoom(ZOOM.step));
    on("zoom-out", "click", () => this.#camera.zoom(1 / ZOOM.step));
    addEventListener("popstate", (event) => this.#model && this.#recall(event.state));
  }

  show(description) {
    this.#model = linkModel(description);
    byId("title").textContent = description.name;
    document.title = `${description.name} · opweave`;
    byId("by-time").checked = this.#model.seconds > 0;
    byId("by-time").disabled = !byId("by-time").checked;
    this.#search.reset(this.#model.nodes);
    this.#start();
    history.replaceState(this.#place(), "");
  }

  clear() {
    this.#model = null;
    this.#search.reset([]);
    byId("title").textContent = "opweave";
    for (const id of ["world", "details"]) setChildren(byId(id));
  }

  #start() {
    const { root } = this.#model;
    this.#draw();
    this.#camera.fit(root, ZOOM.readable);
    this.#select(null);
  }

  #draw() {
    const { root } = this.#model;
    const closed = visibleItems(root).filter((item) => !item.open);
    const hottest = closed.reduce((most, item) => Math.max(most, item.seconds), 0);
    measure(root);
    setChildren(byId("world"), drawScope(root, hottest));
    this.#canvas.classList.toggle("by-time", byId("by-time").checked);
    byId("legend").hidden = !byId("by-time").checked;
    byId("legend-top").textContent = duration(hottest);
    this.#mark();
  }

  #select(item, node = item?.node) {
    [this.#selected, this.#shownNode] = [item, node];
    this.#mark();
    const panel = byId("details");
    if (panel.contains(document.activeElement)) this.#canvas.focus();
    if (node) setChildren(panel, nodeDetails(node, this.#model, this.#goTo));
    else if (item) setChildren(panel, scopeDetails(item, this.#model, this.#goTo));
    else setChildren(panel, modelDetails(this.#model, this.#goTo));
    panel.parentElement.scrollTop = 0;
  }

  // What the browser's history keeps of the selection.
  #place() {
    const { name, items, nodes } = this.#model;
    return { name, item: items.indexOf(this.#selected), node: nodes.indexOf(this.#shownNode) };
  }

  // A move that changes the selection is a step that Back undoes. A run of small moves is one step.
  #visit(move, isSmall = false) {
    const before = JSON.stringify(this.#place());
    move();
    if (JSON.stringify(this.#place()) === before) return;
    const record = isSmall && history.state?.isSmall ? "replaceState" : "pushState";
    history[record]({ ...this.#place(), isSmall }, "");
  }

  #recall(place) {
    const { name, items, nodes } = this.#model;
    const item = place?.name === name && items[place.item];
    if (item) this.#uncover(item, nodes[place.node]);
    else this.#select(null);
  }

  // Outlines the selected item, and the boxes of the nodes that share a kernel with it.
  #mark() {
    for (const box of this.#canvas.querySelectorAll(".selected, .fused")) {
      box.classList.remove("selected", "fused");
    }
    const selected = this.#selected;
    this.#canvas.setAttribute("aria-activedescendant", selected?.id ?? "");
    byId(selected?.id)?.classList.add("selected");
    for (let { item } of selected?.node?.kernels.flatMap((kernel) => kernel.nodes) ?? []) {
      while (item && !byId(item.id)) item = item.parent;
      byId(item?.id)?.classList.add("fused");
    }
  }

  #moveTo(item, node) {
    this.#select(item, node);
    if (item) this.#camera.reveal(worldBox(item));
  }

  #uncover(item, node) {
    for (const scope of scopesAround(item)) scope.open = true;
    this.#draw();
    if (this.#camera.scale < ZOOM.readable) this.#camera.zoom(1 / this.#camera.scale);
    this.#moveTo(item, node);
  }

  // The scope's title stays where it is on the screen, unless its contents would be out of view.
  #toggle(scope) {
    const before = worldBox(scope);
    scope.open = !scope.open;
    this.#draw();
    this.#camera.pan((before.left - worldBox(scope).left) * this.#camera.scale, 0);
    if (scope.open) this.#camera.include(worldBox(scope));
  }

  #foldAll() {
    for (const item of this.#model.items) item.open = !item.parent;
    this.#start();
  }

  #click(event) {
    // The second click of a double click would undo the first, or land on what that has moved.
    if (this.#camera.travel > CLICK_SLACK || event.detail > 1) return;
    const item = event.target.closest(".item")?.item;
    // A click in the space between the boxes of a scope should not fold it.
    const depth = item && event.clientY - byId(item.id).getBoundingClientRect().top;
    if (item?.children && (!item.open || depth < FRAME.top * this.#camera.scale)) this.#toggle(item);
    this.#select(item);
  }

  #step(direction) {
    const items = visibleItems(this.#model.root);
    const next = items[Math.max(items.indexOf(this.#selected) + direction, 0)];
    if (next) this.#moveTo(next);
  }

  #press(event) {
    const item = this.#selected;
    const toggle = () => item?.children && this.#toggle(item);
    const actions = {
      ArrowDown: () => this.#step(1),
      ArrowUp: () => this.#step(-1),
      ArrowRight: () => (item?.open ? this.#step(1) : toggle()),
      ArrowLeft: () => (item?.open ? toggle() : item?.parent.parent && this.#moveTo(item.parent)),
      Enter: toggle,
      " ": toggle,
      Home: () => this.#moveTo(this.#model.root.inOrder[0]),
      End: () => this.#moveTo(visibleItems(this.#model.root).at(-1)),
      Escape: () => (this.#search.isActive ? this.#search.leave() : this.#select(null)),
      "+": () => this.#camera.zoom(ZOOM.step),
      "=": () => this.#camera.zoom(ZOOM.step),
      "-": () => this.#camera.zoom(1 / ZOOM.step),
      0: () => this.#camera.fit(this.#model.root),
    };
    if (hasModifier(event) || !actions[event.key]) return;
    event.preventDefault();
    const pan = event.shiftKey && PAN_KEYS[event.key];
    if (pan) this.#camera.pan(pan[0] * PAN_STEP, pan[1] * PAN_STEP);
    else actions[event.key]();
  }
}
