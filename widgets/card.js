// The live card. The kernel renders and sanitises all HTML; this module patches it in and sends clicks back.

const WIDGET = "application/vnd.jupyter.widget-view+json";
// Attributes that belong to the reader once an element is on the page.
const READERS = new Set(["open", "data-mode"]);

/**
 * @typedef {object} Patch
 * @property {number} serial Counts up. After a gap, we ask for everything again.
 * @property {boolean} [whole]
 * @property {[key: string, keep: number, rest: string][]} parts How much of a part's HTML stays, and what follows.
 * @property {[keep: number, rest: string[]]} [order] The same, for the list of keys.
 */

/** Make `node` look like `goal` in place, so that selection, focus and scrolling survive. Gives the one that stays. */
function morph(node, goal) {
  if (node.nodeName !== goal.nodeName) {
    node.replaceWith(goal);
    return goal;
  }
  if (!(node instanceof Element)) {
    if (node.data === goal.data) return node;
    const [was, now] = [node.data, goal.data];
    let same = 0;
    while (same < was.length && was[same] === now[same]) same++;
    node.replaceData(same, was.length - same, now.slice(same));
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...goal.getAttributeNames()])) {
    if (READERS.has(name) || node.getAttribute(name) === goal.getAttribute(name)) continue;
    if (goal.hasAttribute(name)) node.setAttribute(name, goal.getAttribute(name));
    else node.removeAttribute(name);
  }
  const had = [...node.childNodes].filter((child) => !child.classList?.contains("k-copy"));
  const wanted = [...goal.childNodes];
  wanted.forEach((child, index) => (had[index] ? morph(had[index], child) : node.append(child)));
  had.slice(wanted.length).forEach((child) => child.remove());
  return node;
}

/** Running code's output follows its end, like a terminal, until the reader scrolls up. */
function outputsScrolledUp(root) {
  const outputs = [...root.querySelectorAll(".k-running .k-out")];
  return new Set(outputs.filter((out) => out.scrollHeight - out.scrollTop - out.clientHeight > 4));
}

function addCopyButtons(root) {
  for (const block of root.querySelectorAll(".k-code:not(:has(.k-copy))")) {
    const button = document.createElement("button");
    Object.assign(button, { className: "k-copy", ariaLabel: "Copy code" });
    Object.assign(button.dataset, { label: "Copy", lmSuppressShortcuts: "true" });
    button.onblur = button.onmouseleave = () => (button.dataset.label = "Copy");
    button.onclick = async () => {
      const code = block.querySelector("code");
      try {
        await navigator.clipboard.writeText(code.textContent);
        button.dataset.label = "Copied";
      } catch {
        getSelection().selectAllChildren(code); // Pages that are not secure have no clipboard.
      }
    };
    block.append(button);
  }
}

/** Saved cards hold no script, so they get their buttons from here. */
function serveSavedCards() {
  if (document.kajiServed) return;
  document.kajiServed = true;
  for (const kind of ["pointerover", "focusin"]) {
    document.addEventListener(kind, ({ target }) => {
      const card = target.closest?.(".kaji");
      if (card) addCopyButtons(card);
    });
  }
}

/**
 * After a page reload, JupyterLab no longer routes the running cell's outputs, and may not even have saved the
 * card. So we put them in ourselves. The notebook model is no public interface: without it, nothing happens.
 */
function mendOutput(model, { source, output }) {
  const notebook = model.widget_manager?.context?.model;
  const { id, widget } = model.get("cell");
  if (!notebook?.cells || !id) return;
  const find = () => [...notebook.cells].find((cell) => cell.id === id);
  if (!find() && !output) notebook.sharedModel.addCell({ cell_type: "code", id, source });
  const cell = find();
  if (!cell?.outputs) return;
  const index = cell.outputs.toJSON().findIndex(({ data }) => data?.[WIDGET]?.model_id === widget);
  if (output) {
    if (index >= 0) cell.outputs.set(index, { output_type: "display_data", ...output });
    return;
  }
  if (index >= 0 && cell.trusted) return;
  cell.outputs.clear(); // They are from an earlier run.
  cell.trusted = true;
  const view = { model_id: widget, version_major: 2, version_minor: 1 };
  cell.outputs.add({ output_type: "display_data", data: { [WIDGET]: view }, metadata: {} });
}

/** The Markdown cells above ours, as they are now, saved or not. */
function markdownAbove(model) {
  const cells = [...(model.widget_manager?.context?.model?.cells ?? [])];
  const index = cells.findIndex((cell) => cell.id === model.get("cell").id);
  if (index < 0) return undefined;
  const above = cells.slice(0, index).filter((cell) => cell.type === "markdown");
  return above.map((cell) => cell.sharedModel.getSource().slice(0, 20_000));
}

/** The saved card replaces the live one. Focus would fall to the page, where no shortcut works. */
function rememberCell(root) {
  let cell;
  root.addEventListener("focusin", () => (cell = root.closest(".jp-Cell")));
  return () =>
    setTimeout(() => {
      if (cell?.matches(".jp-mod-active") && document.activeElement === document.body) cell.focus({ preventScroll: true });
    });
}

function listen(root, model) {
  const answer = (box, action) => {
    const text = box.querySelector(`[data-for="${action}"] :is(textarea, input)`)?.value;
    model.send({ action, question: box.dataset.question, text });
  };
  const show = (box, mode) => {
    const opener = mode === "choose" && box.querySelector(`[data-show="${box.dataset.mode}"]`);
    if (opener) delete box.dataset.mode;
    else box.dataset.mode = mode;
    (opener || box.querySelector(`[data-for="${mode}"] :is(textarea, input)`)).focus(); // Never Approve.
  };
  // JupyterLab would take Enter and letters as commands. On the card itself, its shortcuts still work.
  root.addEventListener("focusin", ({ target }) => root.toggleAttribute("data-lm-suppress-shortcuts", target !== root));
  // It also cancels each line break in a cell's <textarea>, unless it never hears of it.
  root.addEventListener("beforeinput", (event) => event.stopPropagation(), { capture: true });
  root.addEventListener("click", (event) => {
    const asking = event.target.closest(".k-asking > summary");
    if (asking) event.preventDefault(); // What awaits approval stays in view.
    const button = event.target.closest("button");
    // The second half of a double click could hit a question that has only just appeared.
    if (!button || event.detail > 1) return;
    const box = button.closest(".k-ask");
    if (button.dataset.show) show(box, button.dataset.show);
    else if (box) answer(box, button.dataset.action);
    else if (button.dataset.action) model.send({ action: button.dataset.action });
  });
  root.addEventListener("keydown", (event) => {
    const box = event.target.closest('.k-ask[data-mode], .k-ask:has([data-for="answer"])');
    if (!box || event.isComposing) return;
    const submits = event.target.matches("input") || event.ctrlKey || event.metaKey || event.shiftKey;
    if (event.key === "Escape" && box.dataset.mode) show(box, "choose");
    else if (event.key === "Enter" && submits) answer(box, box.dataset.mode ?? "answer");
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
  const toggled = ({ target }) =>
    target.parentNode === root && model.send({ action: "fold", key: target.kajiKey, open: target.open });
  root.addEventListener("click", (event) => {
    const details = event.target.closest("summary")?.parentNode;
    details?.addEventListener("toggle", toggled, { once: true });
  });
}

export default () => {
  /** @type {Map<string, string>} */
  const parts = new Map();
  const views = new Set();
  let order = [];
  let serial = -1;

  /** @param {Patch} patch */
  function apply(patch, model) {
    if (!patch.whole && patch.serial !== serial + 1) {
      if (serial >= 0) model.send({ action: "hello" });
      serial = -2;
      return;
    }
    serial = patch.serial;
    if (patch.order) order = [...order.slice(0, patch.order[0]), ...patch.order[1]];
    for (const [key, keep, rest] of patch.parts) parts.set(key, (parts.get(key) ?? "").slice(0, keep) + rest);
    for (const draw of views) draw(patch.parts.map(([key]) => key));
  }

  return {
    initialize({ model }) {
      const page = (document.kajiPage ??= Math.random().toString(36).slice(2));
      let reloaded = false;
      const receive = (message) => {
        if (message.parts) apply(message, model);
        if (message.reloaded === page && !reloaded) {
          reloaded = true;
          mendOutput(model, message);
        }
        if (message.output && reloaded) mendOutput(model, message);
      };
      const hello = () => model.send({ action: "hello", page, markdown: markdownAbove(model) });
      model.on("msg:custom", receive);
      hello();
      // If a busy page takes two seconds to load this module, anywidget drops all messages for it from then on.
      setTimeout(async () => {
        if (serial !== -1) return;
        const widget = await model.widget_manager?.get_model(model.get("cell").widget).catch(() => {});
        if (!widget?.comm) return;
        widget.comm.on_msg(({ content: { data } }) => data.method === "custom" && receive(data.content));
        hello();
      }, 1000);
      serveSavedCards();
    },

    render({ model, el }) {
      const root = el.appendChild(document.createElement("div"));
      root.className = "kaji kaji-live tex2jax_ignore mathjax_ignore jp-RenderedHTMLCommon";
      Object.assign(root, { role: "group", ariaLabel: "kaji turn", tabIndex: -1 });
      listen(root, model);
      const template = document.createElement("template");
      const nodes = new Map();

      function draw(keys) {
        const scrolledUp = outputsScrolledUp(root);
        for (const key of keys) {
          template.innerHTML = parts.get(key);
          const goal = template.content.firstElementChild;
          const node = nodes.has(key) ? morph(nodes.get(key), goal) : goal;
          nodes.set(key, Object.assign(node, { kajiKey: key }));
          if (node.matches(".k-asking")) node.open = true;
          addCopyButtons(node);
        }
        const wanted = new Set(order);
        for (const [key, node] of nodes) {
          if (wanted.has(key)) continue;
          // Not the next question, where a second Enter would land.
          if (node.contains(document.activeElement)) root.focus({ preventScroll: true });
          node.remove();
          nodes.delete(key);
        }
        let next = root.firstChild;
        for (const node of order.map((key) => nodes.get(key))) {
          if (node === next) next = next.nextSibling;
          else root.insertBefore(node, next);
        }
        for (const out of root.querySelectorAll(".k-running .k-out")) {
          if (!scrolledUp.has(out)) out.scrollTop = out.scrollHeight;
        }
      }

      draw(order);
      views.add(draw);
      const handBackFocus = rememberCell(root);
      return () => {
        views.delete(draw);
        handBackFocus();
      };
    },
  };
};
