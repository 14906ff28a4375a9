// The side panel. `goTo` takes the user to a node.

const LISTED = 50;
const SLOWEST = 12;

function listing(title, values, content, most = LISTED) {
  if (!values.length) return [];
  const rows = values.slice(0, most).map((value) => html("li", {}, content(value)));
  const rest = values.length > most && faint(`and ${values.length - most} more`);
  return [html("h3", {}, title), html("ul", {}, rows), rest];
}

const faint = (text) => html("div", { class: "faint" }, text);
const breakable = (name) => name.split(/(?<=\/)/).map((part) => [part, html("wbr", {})]);
const nodeLink = (node, goTo) => linkButton(breakable(node.name), () => goTo(node));

function share(seconds, model) {
  return `${duration(seconds)} (${((100 * seconds) / (model.seconds || 1)).toFixed(1)}%)`;
}

function opAndTime(node, model) {
  return node.seconds ? `${node.op}, ${share(node.seconds, model)}` : node.op;
}

function kernelLine(kernel, model) {
  const where = kernel.native ? "native" : "on the host";
  return html("div", {}, `${share(kernel.seconds, model)} · ${kernel.kind}, ${where}`);
}

function modelDetails(model, goTo) {
  const time = model.kernels.length ? `, ${duration(model.seconds)} in kernels` : "";
  const timed = model.nodes.filter((node) => node.seconds > 0).sort((a, b) => b.seconds - a.seconds);
  const slow = (node) => [nodeLink(node, goTo), faint(opAndTime(node, model))];
  const unowned = model.kernels.filter((kernel) => !kernel.owners.length);
  const other = (kernel) => [kernelLine(kernel, model), faint(kernel.result)];
  return [
    html("h2", {}, "Summary"),
    html("p", {}, counted(model.nodes.length, "node"), time),
    faint(model.note),
    listing("Slowest layers", timed, slow, SLOWEST),
    listing("Kernels of no layer", unowned, other, SLOWEST),
  ];
}

function scopeDetails(scope, model, goTo) {
  const nodesIn = (item) => item.children?.flatMap(nodesIn) ?? [item.node];
  const nodes = nodesIn(scope).sort((a, b) => b.seconds - a.seconds);
  const time = model.kernels.length ? `, ${share(scope.seconds, model)}` : "";
  return [
    html("h2", {}, scope.label),
    html("p", {}, counted(scope.size, "node"), time),
    listing("Outputs", [...scope.exits], ([node, type]) => [nodeLink(node, goTo), faint(type)]),
    listing("Nodes", nodes, (node) => [nodeLink(node, goTo), faint(node.op)]),
  ];
}

function nodeDetails(node, model, goTo) {
  const input = ({ node: source, type, scale }) => [
    source ? nodeLink(source, goTo) : "an asset",
    faint(type ?? source?.outputs[0]),
    faint(scale),
  ];
  const output = ([place, type]) => [type, faint(node.scales?.[place])];
  const kernel = (each) => [
    kernelLine(each, model),
    faint(each.result),
    each.nodes.slice(0, LISTED).map((member) => html("div", {}, nodeLink(member, goTo))),
  ];
  const isUnused = model.kernels.length > 0 && !node.kernels.length;
  return [
    html("h2", {}, breakable(node.name)),
    html("p", {}, opAndTime(node, model)),
    listing("Outputs", [...node.outputs.entries()], output),
    listing("Inputs", node.inputs, input),
    listing("Fused into", node.kernels, kernel),
    isUnused && [html("h3", {}, "Fused into"), faint("No kernel names this node.")],
    node.attrs.length > 0 && [html("h3", {}, "Attributes"), definitions(node.attrs)],
    listing("Read by", [...node.readers], (reader) => nodeLink(reader, goTo)),
  ];
}
