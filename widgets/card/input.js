// Clicks, keys and the focus.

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
