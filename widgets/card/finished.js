// What a card looks like once its turn is over.

// The folds of which a saved card has as many as the live one, in the same order.
const FOLDS = [".k-call", ".k-thought", ".k-context"];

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
