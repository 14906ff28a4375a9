// The form that tries a request on the chosen model.

const MAX_EXAMPLE_ELEMENTS = 1e6;

function blankTensor(dtype, shape) {
  const sizes = shape.map((size) => size ?? 1);
  if (sizes.reduce((product, size) => product * (size || 1), 1) > MAX_EXAMPLE_ELEMENTS) return [];
  const blank = { string: "", bool: false }[dtype] ?? 0;
  return sizes.reduceRight((inner, size) => Array(size).fill(inner), blank);
}

// The row form needs every input to have a first axis that may be 1.
function exampleBody(name, signature, method) {
  if (method !== "predict") return { signature_name: name, examples: [{}] };
  const specs = Object.entries(signature.inputs);
  const hasRows = ([, { shape }]) => shape?.length > 0 && (shape[0] ?? 1) === 1;
  const byRow = specs.length > 0 && specs.every(hasRows);
  const values = Object.fromEntries(
    specs.map(([key, { dtype, shape }]) => [key, blankTensor(dtype, shape?.slice(+byRow) ?? [])]),
  );
  return { signature_name: name, ...(byRow ? { instances: [values] } : { inputs: values }) };
}

// Returns the text to send, the signature that will answer, and the inputs if they are columns.
function completed(text, signature) {
  let members;
  try {
    members = parseVerbatim(text);
  } catch {
    return { text, signature }; // The server says what is wrong.
  }
  const inputs = members['"inputs"'];
  const named = members['"signature_name"'];
  if (named) return { text, signature: `${named}`.slice(1, -1) || "serving_default", inputs };
  const member = `"signature_name": ${JSON.stringify(signature)}, `;
  return { text: text.replace(/^\s*\{(?=\s*")/, (start) => start + member), signature, inputs };
}

class RequestForm {
  #model = null;
  #isTyped = false;
  #hadNoAnswer = false;
  #pending = null;
  #results = new Results();

  constructor(api, onSignature) {
    Object.assign(this, { api, onSignature });
    byId("signature").addEventListener("change", () => this.#chooseSignature());
    byId("method").addEventListener("change", () => this.#fill());
    byId("body").addEventListener("input", () => (this.#isTyped = byId("body").value !== ""));
    byId("example").addEventListener("click", () => {
      this.#isTyped = false;
      this.#fill();
    });
    byId("request").addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#pending) this.#send();
    });
  }

  // Without a model that has signatures, the form is hidden.
  show(model) {
    const names = Object.keys(model?.signatures ?? {});
    const form = (each) => JSON.stringify([each?.name, each?.signatures]);
    const kept = form(model) === form(this.#model) && byId("signature").value;
    this.#model = model;
    byId("request").hidden = !names.length;
    setChildren(byId("signature"), names.map((name) => new Option(name, name)));
    byId("signature").value = [kept, "serving_default", ...names].find((x) => names.includes(x));
    if (!names.length) this.#reset();
    else if (byId("signature").value === kept) this.onSignature(model.name, kept);
    else this.#chooseSignature();
  }

  serverIsBack() {
    if (this.#hadNoAnswer) this.#showError(null);
  }

  get #signature() {
    return this.#model.signatures[byId("signature").value];
  }

  #chooseSignature() {
    byId("method").value = this.#signature.method.match(/(classify|regress)$/)?.[0] ?? "predict";
    this.#fill();
    this.onSignature(this.#model.name, byId("signature").value);
  }

  // What was typed stays, until the example is asked for.
  #fill() {
    const body = exampleBody(byId("signature").value, this.#signature, byId("method").value);
    if (!this.#isTyped) byId("body").value = JSON.stringify(body);
    this.#reset();
  }

  #reset() {
    this.#pending?.abort();
    this.#results.hide();
    this.#showError(null);
  }

  #showError(error) {
    this.#hadNoAnswer = error instanceof NoAnswerError;
    byId("request-error").textContent = error?.message ?? "";
    if (error) byId("request-error").scrollIntoView({ block: "nearest" });
  }

  #setPending(controller) {
    this.#pending = controller;
    byId("send").textContent = controller ? "Sending…" : "Send";
    byId("send").setAttribute("aria-disabled", Boolean(controller));
  }

  async #send() {
    this.#reset();
    this.#setPending(new AbortController());
    const { signal } = this.#pending;
    const { name } = this.#model;
    const path = `v1/models/${encodeURIComponent(name)}:${byId("method").value}`;
    const { text, signature, inputs } = completed(byId("body").value, byId("signature").value);
    try {
      const response = await this.api.call(path, { method: "POST", body: text, signal });
      const version = response.headers.get("opweave-model-version") ?? "unknown";
      const note = signature === byId("signature").value ? "" : ", which the body names";
      const source = `${name}, version ${version}, signature ${signature}${note}`;
      this.#results.show(answerRows(await response.text(), inputs), source);
    } catch (error) {
      if (!signal.aborted) this.#showError(error);
    }
    this.#setPending(null);
  }
}
