// The SVG of a scope that has been measured.

const TEXT = { margin: 10, gap: 8 };
const FONTS = { label: "600 12px", caption: "11px" }; // As in graph.css.
const ruler = new OffscreenCanvas(0, 0).getContext("2d");

function drawScope(scope, hottest) {
  const edges = scope.edges.map((edge) => {
    const isBack = scope.children[edge.from].row > scope.children[edge.to].row;
    return svg("path", { class: isBack ? "edge back" : "edge", d: edgePath(scope, edge) });
  });
  return svg("g", { role: "group" }, edges, scope.inOrder.map((item) => drawItem(item, hottest)));
}

function drawItem(item, hottest) {
  const isEnd = ["Input", "Output"].includes(item.node?.op);
  const group = svg(
    "g",
    {
      id: item.id,
      class: `item ${item.children ? "scope" : "node"}`,
      role: "treeitem",
      "aria-label": item.label,
      transform: `translate(${item.left} ${item.top})`,
    },
    svg("title", {}, item.node?.name ?? item.label),
    svg("rect", { width: item.width, height: item.height, rx: isEnd ? 16 : 5 }),
    heading(item),
    item.open ? drawScope(item, hottest) : caption(item),
  );
  group.classList.toggle("open", item.open);
  group.classList.toggle("end", isEnd);
  group.style.setProperty("--heat", `${hottest && Math.min(item.seconds / hottest, 1) * 100}%`);
  if (item.children) group.setAttribute("aria-expanded", item.open);
  group.item = item;
  return group;
}

function heading(item) {
  const mark = item.children ? `${item.open ? "▾" : "▸"} ` : "";
  const room = item.width - 2 * TEXT.margin - textWidth(mark, FONTS.label);
  const text = mark + fitted(item.label, FONTS.label, room);
  return svg("text", { class: "label", x: TEXT.margin, y: item.open ? 20 : 16 }, text);
}

// The op and the time share a line, and the shape has the next.
function caption(item) {
  const room = item.width - 2 * TEXT.margin;
  const line = (text, y, width) =>
    svg("text", { x: TEXT.margin, y }, fitted(text, FONTS.caption, width));
  const time = item.seconds ? duration(item.seconds) : "";
  const what = item.node?.op ?? counted(item.size, "node");
  return [
    line(what, 30, room - textWidth(time, FONTS.caption) - TEXT.gap),
    svg("text", { class: "time", x: item.width - TEXT.margin, y: 30 }, time),
    line(shapeText(item), 43, room),
  ];
}

function shapeText(item) {
  const types = item.node ? item.node.outputs.slice(0, 1) : [...item.exits.values()];
  const shapes = new Set(types.map((type) => type?.match(/\[(.*)\]/)?.[1] ?? ""));
  if (shapes.size > 1) return counted(types.length, "output");
  return [...shapes].join().replaceAll(", ", "×");
}

function textWidth(text, font) {
  ruler.font = `${font} system-ui, Arial, sans-serif`;
  return ruler.measureText(text).width;
}

// Cuts out as much of the middle as it takes to fit.
function fitted(text, font, room) {
  let length = Math.ceil(text.length * Math.min((1.2 * room) / textWidth(text, font), 1));
  while (length > 3 && textWidth(shortened(text, length), font) > room) length -= 1;
  return shortened(text, length);
}

function shortened(text, length) {
  if (text.length <= length) return text;
  const half = Math.floor((length - 1) / 2);
  return `${text.slice(0, half)}…${text.slice(-half)}`;
}
