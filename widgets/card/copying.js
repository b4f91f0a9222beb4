// The Copy button of each block of code.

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
