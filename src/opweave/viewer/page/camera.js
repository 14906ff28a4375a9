// Panning and zooming, by mouse, wheel and touch.

const ZOOM = { least: 0.01, readable: 0.7, most: 3, step: 1.25 };
const CLICK_SLACK = 4;
const VIEW_MARGIN = 40;

class Camera {
  x = 0;
  y = 0;
  scale = 1;
  travel = 0;
  #pointers = new Map();

  constructor(canvas, world) {
    Object.assign(this, { canvas, world });
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.#pointers.set(event.pointerId, event);
      this.travel = 0;
    });
    addEventListener("pointermove", (event) => this.#drag(event));
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => this.#pointers.delete(event.pointerId));
    }
  }

  get view() {
    return this.canvas.getBoundingClientRect();
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.world.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  zoom(factor, x = this.view.width / 2, y = this.view.height / 2) {
    const scale = Math.min(Math.max(this.scale * factor, ZOOM.least), ZOOM.most);
    const growth = scale / this.scale - 1;
    this.scale = scale;
    this.pan((this.x - x) * growth, (this.y - y) * growth);
  }

  // Shows all of a box. If that needs a scale under `least`, it shows the top at its full width.
  fit(box, least = ZOOM.least) {
    const { width, height } = this.view;
    const across = Math.max(Math.min(width / box.width, 1), ZOOM.least);
    const whole = Math.min(across, height / box.height);
    this.scale = whole >= least ? whole : across;
    this.x = (width - box.width * this.scale) / 2;
    this.y = Math.max((height - box.height * this.scale) / 2, 0);
    this.pan(0, 0);
  }

  // Zooms out and pans no more than it takes to show the whole width of a box, and its top.
  include(box) {
    const { width, height } = this.view;
    const across = (width - VIEW_MARGIN) / box.width;
    if (across < this.scale) this.zoom(across / this.scale, 0, this.y + box.top * this.scale);
    const shift = (offset, start, size, room) => {
      const near = offset + start * this.scale;
      const far = Math.min(room - VIEW_MARGIN / 2 - near - size * this.scale, 0);
      return Math.max(far, VIEW_MARGIN / 2 - near);
    };
    this.pan(shift(this.x, box.left, box.width, width), shift(this.y, box.top, box.height, height));
  }

  // Centres a box on each axis on which it is out of view. Of a large box, that is its start.
  reveal(box) {
    const shift = (offset, start, size, room) => {
      const near = offset + start * this.scale;
      const length = Math.min(size * this.scale, room - 2 * VIEW_MARGIN);
      const isSeen = near >= 0 && near + length <= room - VIEW_MARGIN;
      return isSeen ? 0 : (room - length) / 2 - near;
    };
    const { width, height } = this.view;
    this.pan(shift(this.x, box.left, box.width, width), shift(this.y, box.top, box.height, height));
  }

  #zoomAt(factor, event) {
    this.zoom(factor, event.clientX - this.view.left, event.clientY - this.view.top);
  }

  #wheel(event) {
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) this.#zoomAt(Math.exp(-event.deltaY / 300), event);
    else this.pan(-event.deltaX, -event.deltaY);
  }

  #drag(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    this.#pointers.set(event.pointerId, event);
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    const other = [...this.#pointers.values()].find((pointer) => pointer !== event);
    this.travel += distance(event, before);
    if (other) this.#zoomAt(distance(event, other) / (distance(before, other) || 1), other);
    else this.pan(event.clientX - before.clientX, event.clientY - before.clientY);
  }
}
