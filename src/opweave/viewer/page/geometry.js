// The layout gives rows and x positions for boxes of one size. This stretches it around open
// scopes, and gives each item a `width`, a `height`, and a `left` and `top` within its parent.

const BOX = { width: 226, height: 50 };
const GAP = { x: 14, y: 18 };
const FRAME = { side: 14, top: 32, bottom: 14 };

function measure(item) {
  if (!item.open) return Object.assign(item, BOX);
  item.children.forEach(measure);
  const bends = item.edges.flatMap((edge) => edge.bends);
  for (const bend of bends) Object.assign(bend, { width: 0, height: 0 });
  const cells = [...item.children, ...bends];
  item.width = Math.max(placeAcross(cells), BOX.width) + FRAME.side;
  item.height = placeDown(cells) + FRAME.bottom;
}

// Cells that the layout put in line stay in line.
function placeAcross(cells) {
  const columns = [...Map.groupBy(cells, (cell) => cell.x)].sort(([a], [b]) => a - b);
  const free = [];
  let shift = -Infinity;
  let right = 0;
  for (const [x, column] of columns) {
    for (const cell of column) {
      shift = Math.max(shift, (free[cell.row] ?? FRAME.side) + cell.width / 2 - x);
    }
    for (const cell of column) {
      cell.left = x + shift - cell.width / 2;
      free[cell.row] = cell.left + cell.width + GAP.x;
      right = Math.max(right, cell.left + cell.width);
    }
  }
  return right;
}

function placeDown(cells) {
  const rows = [...Map.groupBy(cells, (cell) => cell.row)].sort(([a], [b]) => a - b);
  let top = FRAME.top;
  for (const [, row] of rows) {
    const height = row.reduce((most, cell) => Math.max(most, cell.height), 0);
    for (const cell of row) Object.assign(cell, { top, rowBottom: top + height });
    top += height + GAP.y;
  }
  return top - GAP.y;
}

// An edge runs straight through rows, and curves only in the gaps between them.
function edgePath(scope, edge) {
  const [from, to] = [scope.children[edge.from], scope.children[edge.to]];
  const isDown = from.row < to.row;
  const middle = (cell) => cell.left + cell.width / 2;
  const near = (cell) => (isDown ? cell.top : cell.rowBottom);
  const far = (cell) => (isDown ? cell.rowBottom : cell.top);
  let path = `M${middle(from)} ${isDown ? from.top + from.height : from.top}`;
  let previous = from;
  for (const cell of [...edge.bends, to]) {
    const turn = (far(previous) + near(cell)) / 2;
    const x = cell === to ? arrival(to, middle(previous)) : middle(cell);
    path += `V${far(previous)}C${middle(previous)} ${turn} ${x} ${far(previous)} ${x} ${near(cell)}`;
    previous = cell;
  }
  return isDown ? path : `${path}V${to.top + to.height}`;
}

// An edge from the side lands on that side of a box, so that arrows do not pile up.
function arrival(box, x) {
  const margin = BOX.width / 4;
  return Math.min(Math.max(x, box.left + margin), box.left + box.width - margin);
}

function worldBox(item) {
  const box = { left: 0, top: 0, width: item.width, height: item.height };
  for (let inner = item; inner.parent; inner = inner.parent) {
    box.left += inner.left;
    box.top += inner.top;
  }
  return box;
}
