// Turns the indices in a model's description into references, and adds up the times.
// An item is a box in the drawing: it has a `node`, or it is a scope with `children`.

const SMALL_GRAPH = 30;
const NEARLY_ALL = 0.8;

function linkModel(model) {
  const { nodes, kernels, root } = model;
  for (const node of nodes) Object.assign(node, { readers: new Set(), kernels: [], seconds: 0 });
  for (const node of nodes) {
    for (const input of node.inputs) {
      input.node = nodes[input.node];
      input.node?.readers.add(node);
    }
  }
  for (const kernel of kernels) {
    kernel.nodes = kernel.nodes.map((index) => nodes[index]);
    for (const node of kernel.nodes) node.kernels.push(kernel);
    for (const [index, seconds] of kernel.owners) nodes[index].seconds += seconds;
  }
  model.seconds = kernels.reduce((sum, kernel) => sum + kernel.seconds, 0);
  model.items = [];
  linkItem(model, root, null);
  nodes.forEach(noteExits);
  // A scope that holds nearly all of the model would hide it.
  for (const item of model.items) {
    const isLarge = item.size >= NEARLY_ALL * root.size;
    item.open = Boolean(item.children) && (root.size <= SMALL_GRAPH || isLarge);
  }
  return model;
}

function linkItem(model, item, parent) {
  Object.assign(item, { parent, id: `item-${model.items.length}`, size: 0, seconds: 0 });
  item.exits = new Map();
  model.items.push(item);
  if (!item.children) {
    item.node = model.nodes[item.node];
    item.node.item = item;
    Object.assign(item, { size: 1, seconds: item.node.seconds });
    return;
  }
  for (const child of item.children) {
    linkItem(model, child, item);
    item.size += child.size;
    item.seconds += child.seconds;
  }
  item.inOrder = [...item.children].sort((a, b) => a.row - b.row || a.x - b.x);
}

// A scope's `exits` are the nodes in it that are read from outside it, with the types so read.
function noteExits(reader) {
  const around = new Set(scopesAround(reader.item));
  for (const { node, type } of reader.inputs) {
    for (const scope of scopesAround(node?.item)) {
      if (!around.has(scope)) scope.exits.set(node, type ?? node.outputs[0]);
    }
  }
}

const scopesAround = (item) => (item?.parent ? [item.parent, ...scopesAround(item.parent)] : []);

// The items inside a scope that are not folded away, from top to bottom.
function visibleItems(scope) {
  return scope.inOrder.flatMap((item) => (item.open ? [item, ...visibleItems(item)] : [item]));
}

// A weight has no box, so it is shown at the first node that reads it.
function itemFor(node) {
  while (node && !node.item) [node] = node.readers;
  return node?.item;
}
