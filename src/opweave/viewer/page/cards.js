// A card for each model. Cards are updated in place, so that focus and selection stay put.

class Cards {
  #cards = new Map();

  constructor(onChoose) {
    this.onChoose = onChoose;
  }

  update(models, chosen) {
    for (const [name, card] of this.#cards) {
      if (models.some((model) => model.name === name)) continue;
      card.remove();
      this.#cards.delete(name);
    }
    for (const model of models) {
      const card = this.#cards.get(model.name) ?? this.#add(model.name);
      card.classList.toggle("chosen", model.name === chosen);
      card.classList.toggle("failed", model.state === "END");
      card.setAttribute("aria-busy", model.state === "LOADING");
      card.firstChild.setAttribute("aria-pressed", model.name === chosen);
      patch(card.lastChild, html("div", { class: "figures" }, cardContent(model)));
    }
  }

  #add(name) {
    const card = html(
      "article",
      { class: "card", "aria-label": name },
      linkButton(name, () => this.onChoose(name)),
      html("div", { class: "figures" }),
    );
    this.#cards.set(name, card);
    byId("cards").append(card);
    return card;
  }
}

// Makes a node equal to `fresh`, and leaves alone each part that already is.
function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (!node.cloneNode().isEqualNode(fresh.cloneNode())) return node.replaceWith(fresh);
  const children = [...node.childNodes];
  const wanted = [...fresh.childNodes];
  wanted.forEach((each, at) => (children[at] ? patch(children[at], each) : node.append(each)));
  for (const extra of children.slice(wanted.length)) extra.remove();
}

function cardContent(model) {
  const serving = model.versions.filter((each) => each.state === "AVAILABLE");
  const named = ({ version, labels }) => (labels.length ? `${version} (${labels})` : version);
  const latency = (key) => {
    const milliseconds = model.latency_ms[key];
    return [`Latency ${key}`, milliseconds === null ? "–" : duration(milliseconds / 1000)];
  };
  const failure = ({ version, error }) => {
    return error && html("p", { class: "error" }, `Version ${version}: ${error}`);
  };
  return [
    definitions([
      ["Serving", serving.length ? `version ${serving.map(named).join(", ")}` : "no version"],
      ["Requests", model.requests.toLocaleString("en")],
      ["Errors", model.errors.toLocaleString("en")],
      ...["p50", "p90", "p99"].map(latency),
    ]),
    model.reason && html("p", {}, model.reason),
    model.versions.map(failure),
    model.state === "LOADING" && html("div", { class: "overlay" }, "Loading…"),
  ];
}
