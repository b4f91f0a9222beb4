// Leads the user to a question that waits.

const TITLE_MARK = "● ";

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
