// The live card. The kernel renders and sanitises all HTML; this module patches it in and sends clicks back.

const WIDGET = "application/vnd.jupyter.widget-view+json";
// The folds of which a saved card has as many as the live one, in the same order.
const FOLDS = [".k-call", ".k-thought", ".k-context"];
const TITLE_MARK = "● ";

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
    const isReaders = name === "data-mode" || (name === "open" && node.kajiChosen) || (name === "style" && node.matches(".k-status"));
    if (isReaders || node.getAttribute(name) === goal.getAttribute(name)) continue;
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

/** The notebook's model is no public interface. Without it, what rests on it does not happen. */
const notebookOf = (model) => model.widget_manager?.context?.model;

/** The outputs that hold this card, and its place among them. */
function findCard(model) {
  for (const { outputs } of notebookOf(model)?.cells ?? []) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      if (outputs.get(index).data[WIDGET]?.model_id === model.get("cell").widget) return { outputs, index };
    }
  }
  return undefined;
}

/** After a reload, JupyterLab routes nothing to the running cell, and may not even have saved its card. */
function restoreCard(model, source) {
  const notebook = notebookOf(model);
  const { id, widget } = model.get("cell");
  if (!notebook?.cells || !id) return;
  const find = () => [...notebook.cells].find((cell) => cell.id === id);
  if (!find()) notebook.sharedModel.addCell({ cell_type: "code", id, source });
  const cell = find();
  if (!cell?.outputs || (findCard(model) && cell.trusted)) return;
  cell.outputs.clear(); // They are from an earlier run.
  cell.trusted = true;
  const view = { model_id: widget, version_major: 2, version_minor: 1 };
  cell.outputs.add({ output_type: "display_data", data: { [WIDGET]: view }, metadata: {} });
}

function replaceCard(model, [first, ...rest]) {
  const card = findCard(model);
  card?.outputs.set(card.index, first ?? { output_type: "display_data", data: { "text/plain": "" }, metadata: {} });
  for (const output of rest) card?.outputs.add(output);
}

/** In a shared notebook, the page that ran the cell may still be there. Two that wrote at once would leave two cards. */
function finishForAnotherPage(model, outputs) {
  if (notebookOf(model)?.collaborative) setTimeout(() => replaceCard(model, outputs), 3000 + 2000 * Math.random());
  else replaceCard(model, outputs);
}

/** Without its kernel, a card keeps what it had shown and says that the turn is over. */
function endedCard(live) {
  const card = live.cloneNode(true);
  card.classList.remove("kaji-live");
  for (const control of card.querySelectorAll(".k-status, .k-ask, .k-copy, .k-progress")) control.remove();
  for (const step of card.querySelectorAll(".k-writing, .k-asking, .k-queued, .k-running")) {
    const [mark, meta] = [".k-mark", ".k-meta"].map((part) => step.querySelector(`:scope > summary > ${part}`));
    if (meta) meta.textContent = step.matches(".k-running") ? "stopped" : "not run";
    if (mark) mark.textContent = "■";
    step.className = "k-call k-stopped";
  }
  const textContent = "The turn ended, because the kernel was restarted or shut down. Run the cell to ask again.";
  card.append(Object.assign(document.createElement("p"), { className: "k-note k-warning", textContent }));
  return card;
}

/**
 * What only this page knows stays out of the saved card, so that Run All leaves the file as it was: which folds
 * the reader opened, that the turn was a replay, and which of its calls did not run again.
 */
function adorn({ ended, replayed, skipped }, live) {
  const opened = FOLDS.map((fold) => [...(live?.querySelectorAll(fold) ?? [])].map((each) => each.kajiChosen && each.open));
  if (!ended || !(replayed || opened.flat().includes(true))) return;
  const look = () => {
    const card = [...document.querySelectorAll(`.kaji[data-turn="${CSS.escape(ended)}"]`)].find((each) => !each.kajiAdorned);
    if (!card) return;
    card.kajiAdorned = true;
    observer.disconnect();
    FOLDS.forEach((fold, kind) =>
      card.querySelectorAll(fold).forEach((each, index) => {
        for (let up = opened[kind][index] && each; up; up = up.parentNode.closest("details")) up.open = true;
      }),
    );
    const facts = card.querySelector(":scope > .k-foot > *");
    if (replayed && !facts?.textContent.includes("Replayed")) facts?.prepend("Replayed, no request sent. First run: ");
    const note = (textContent) => {
      const line = Object.assign(document.createElement("p"), { className: "k-closing" });
      line.append(Object.assign(document.createElement("small"), { textContent }));
      return line;
    };
    card.querySelectorAll(".k-call").forEach((call, index) => skipped?.reasons[index] && call.append(note(skipped.reasons[index])));
    if (skipped?.remark) card.querySelector(":scope > .k-foot")?.before(note(skipped.remark));
  };
  const observer = new MutationObserver(look);
  observer.observe(document.body, { childList: true, subtree: true });
  setTimeout(() => observer.disconnect(), 10_000);
  look();
}

function isInSight(element) {
  const { left, width, bottom } = element.getBoundingClientRect();
  return width > 0 && element.contains(document.elementFromPoint(left + Math.min(20, width / 2), bottom - 10));
}

/** Bring a question into view and give it the focus. */
function reveal(model, question) {
  const detail = { path: model.widget_manager?.context?.path, cell: model.get("cell").id };
  document.dispatchEvent(new CustomEvent("kaji:reveal", { detail })); // Our extension reaches a cell that is not drawn.
  const panel = question()?.closest(".jp-NotebookPanel.lm-mod-hidden");
  const tab = panel && document.querySelector(`.lm-TabBar-tab[data-id="${panel.id}"]`);
  const { x, y, height } = tab?.getBoundingClientRect() ?? {};
  for (const kind of ["pointerdown", "pointerup"]) {
    tab?.dispatchEvent(new PointerEvent(kind, { bubbles: true, clientX: x + 12, clientY: y + height / 2 }));
  }
  const go = () => {
    question()?.scrollIntoView({ block: "center" });
    const controls = [...(question()?.querySelectorAll("button:not(.k-copy), input, textarea") ?? [])];
    controls.find((control) => control.offsetParent)?.focus();
  };
  go();
  setTimeout(() => question()?.contains(document.activeElement) && isInSight(question()) || go(), 300);
}

function makeSign(text) {
  const sign = Object.assign(document.createElement("div"), { className: "kaji k-sign", role: "alert", textContent: text });
  return document.body.appendChild(sign);
}

/** While a question waits: a mark in the tab's title, a shortcut, and a sign if it is out of sight. */
function attention(model, question) {
  const waiting = (document.kajiWaiting ??= new Set());
  let sign;
  const shortcut = (event) => {
    if (!event.altKey || event.ctrlKey || event.metaKey || event.code !== "KeyK") return;
    event.preventDefault();
    event.stopImmediatePropagation();
    reveal(model, question);
  };
  return (waits) => {
    if (!waits && !waiting.delete(shortcut)) return;
    if (waits) waiting.add(shortcut);
    window[waits ? "addEventListener" : "removeEventListener"]("keydown", shortcut, true);
    const title = document.title.startsWith(TITLE_MARK) ? document.title.slice(TITLE_MARK.length) : document.title;
    document.title = (waiting.size ? TITLE_MARK : "") + title;
    if (!waits || (question() && isInSight(question()))) sign = sign?.remove();
    else if (!sign) {
      sign = makeSign("kaji is waiting for you");
      const show = { className: "k-primary", textContent: "Show (Alt+K)", onclick: () => reveal(model, question) };
      sign.append(Object.assign(document.createElement("button"), show));
    }
  };
}

/** In a long turn, Stop stays at the top of the window. JupyterLab's scrolling outputs rule out `sticky`. */
function keepStatusInView(root) {
  const status = root.querySelector(".k-status");
  const top = root.closest(".jp-WindowedPanel-outer")?.getBoundingClientRect().top ?? 0;
  const card = root.getBoundingClientRect();
  if (status) status.style.top = `${Math.max(0, Math.min(top - card.top, card.height - 120))}px`;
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
  const answer = (box, action, choice) => {
    const text = choice || box.querySelector(`[data-for="${action}"] :is(textarea, input)`)?.value;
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
    else if (event.target.closest("summary")) event.target.closest("details").kajiChosen = true;
    const button = event.target.closest("button");
    // The second half of a double click could hit a question that has only just appeared.
    if (!button || event.detail > 1) return;
    const box = button.closest(".k-ask");
    if (button.dataset.show) show(box, button.dataset.show);
    else if (box) answer(box, button.dataset.action, button.value);
    else if (button.dataset.action) model.send({ action: button.dataset.action });
  });
  root.addEventListener("keydown", (event) => {
    const box = event.target.closest('.k-ask[data-mode], .k-ask:has([data-for="answer"])');
    if (!box || event.isComposing) return;
    const submits = event.target.matches(event.ctrlKey || event.metaKey || event.shiftKey ? "input, textarea" : "input");
    if (event.key === "Escape" && box.dataset.mode) show(box, "choose");
    else if (event.key === "Enter" && submits) answer(box, box.dataset.mode ?? "answer");
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
}

/** Out of habit, these keys would press the focused button, or run the cell again and so end its turn. */
function ignoreRunKeys(root, event) {
  const runs = event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey);
  if (!runs || !root.contains(event.target) || (event.target.matches("input, textarea") && !event.repeat)) return;
  event.preventDefault();
  event.stopPropagation();
}

export default () => {
  /** @type {Map<string, string>} */
  const parts = new Map();
  /** @type {Map<HTMLElement, (keys: string[]) => void>} How to draw each view. */
  const views = new Map();
  let lastView;
  let watch = () => {};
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
    for (const draw of views.values()) draw(patch.parts.map(([key]) => key));
    if (patch.order) watch();
  }

  const isAsking = () => order.some((key) => parts.get(key).startsWith('<div class="k-ask'));

  /** Looks after a turn until it ends, so that nobody waits for a card that is gone or dead. Gives the way to end. */
  function supervise(model) {
    const question = () => [...views.keys()].map((root) => root.querySelector(".k-ask")).find(Boolean);
    const callUser = attention(model, question);
    const kernel = model.widget_manager?.kernel;
    let goneSince;
    watch = () => {
      const isOpen = !model.widget_manager?.context?.isDisposed;
      const waits = isOpen && isAsking();
      const isGone = waits && notebookOf(model) && !views.size && !findCard(model);
      goneSince = isGone ? (goneSince ?? Date.now()) : undefined;
      callUser(waits && !isGone);
      if (!isGone || Date.now() - goneSince < 500) return;
      end();
      model.send({ action: "stop" });
      const sign = makeSign("kaji stopped the turn, because its cell was cleared or run again while it waited for you.");
      setTimeout(() => sign.remove(), 8000);
    };
    const timer = setInterval(() => watch(), 300);
    const onKernel = (_, state = "dead") => {
      if (!/restarting|terminating|dead/.test(state)) return;
      end();
      if (!lastView || model.widget_manager.context?.isDisposed) return;
      const card = endedCard(lastView);
      const data = { "text/html": card.outerHTML, "text/plain": card.lastChild.textContent };
      lastView.replaceWith(card);
      replaceCard(model, [{ output_type: "display_data", data, metadata: {} }]);
    };
    function end() {
      clearInterval(timer);
      callUser(false);
      watch = () => {};
      kernel?.statusChanged.disconnect(onKernel);
      kernel?.disposed.disconnect(onKernel);
    }
    kernel?.statusChanged.connect(onKernel);
    kernel?.disposed.connect(onKernel);
    return end;
  }

  return {
    initialize({ model }) {
      const page = (document.kajiPage ??= Math.random().toString(36).slice(2));
      const end = supervise(model);
      let reloaded = false;
      let restore;
      const receive = (message) => {
        if (message.parts) apply(message, model);
        if (message.reloaded === page && !reloaded) {
          reloaded = true;
          restore = () => restoreCard(model, message.source);
        }
        // In a shared notebook, only while the turn stands still: the page that ran the cell writes there too.
        if (!notebookOf(model)?.collaborative || isAsking()) restore = void restore?.();
        if (message.ended === undefined) return;
        end();
        serial = -2;
        if (message.outputs && reloaded) finishForAnotherPage(model, message.outputs);
        adorn(message, lastView);
      };
      const hello = () => model.send({ action: "hello", page });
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
      return end;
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
      views.set((lastView = root), draw);
      const listening = new AbortController();
      const options = { capture: true, signal: listening.signal };
      addEventListener("keydown", (event) => ignoreRunKeys(root, event), options);
      addEventListener("scroll", () => keepStatusInView(root), options);
      const handBackFocus = rememberCell(root);
      return () => {
        views.delete(root);
        listening.abort();
        handBackFocus();
      };
    },
  };
};
