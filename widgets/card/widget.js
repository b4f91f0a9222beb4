// The live card. The kernel renders and sanitises all HTML; this patches it in and sends clicks back.
// anywidget loads one module, so the kernel joins the files of this folder, which share one scope.

/**
 * @typedef {object} Patch
 * @property {number} serial Counts up. After a gap, we ask for everything again.
 * @property {boolean} [whole]
 * @property {[key: string, keep: number, rest: string][]} parts How much of a part's HTML stays, and what follows.
 * @property {[keep: number, rest: string[]]} [order] The same, for the list of keys.
 */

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
