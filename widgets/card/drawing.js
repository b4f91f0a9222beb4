// Changes a live card's elements without disturbing its reader.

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

/** In a long turn, Stop stays at the top of the window. JupyterLab's scrolling outputs rule out `sticky`. */
function keepStatusInView(root) {
  const status = root.querySelector(".k-status");
  const top = root.closest(".jp-WindowedPanel-outer")?.getBoundingClientRect().top ?? 0;
  const card = root.getBoundingClientRect();
  if (status) status.style.top = `${Math.max(0, Math.min(top - card.top, card.height - 120))}px`;
}
